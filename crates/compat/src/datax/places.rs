//! Where DataX's readers and writers of files have them.

use towpath_core::Result;

use super::section::Section;
use crate::folder::Folder;
use crate::hadoop;
use crate::plan::{Plan, encoded};

/// What stands before a path, and after it.
pub struct Place {
    /// `None` for this machine's disk.
    system: Option<String>,
    parameters: String,
}

impl Place {
    /// `plugin` is txtfile, hdfs, ftp or oss.
    pub fn take(plugin: &str, own: &mut Section, owner: &str, plan: &mut Plan) -> Result<Self> {
        let (system, parameters) = match plugin {
            "hdfs" => {
                own.choice("haveKerberos", &["false"])
                    .map_err(|error| error.hint("log in with kinit, and set HADOOP_CONF_DIR"))?;
                own.pass_over(&["kerberosKeytabFilePath", "kerberosPrincipal"]);
                name_nodes(own)?
            }
            "ftp" => {
                let (protocol, host, port) =
                    (own.choice("protocol", &["ftp", "sftp"])?, own.required("host")?, own.text("port")?);
                own.choice("connectPattern", &["PASV"])?;
                own.pass_over(&["timeout", "maxTraversalLevel"]);
                let login = plan.login(owner, own.text("username")?.as_deref(), own.raw("password")?.as_deref());
                (
                    Some(format!(
                        "{protocol}://{login}{host}{}",
                        port.map(|port| format!(":{port}")).unwrap_or_default()
                    )),
                    String::new(),
                )
            }
            "oss" => {
                let (endpoint, bucket) = (own.required("endpoint")?, own.required("bucket")?);
                let login = plan.login(owner, Some(&own.required("accessId")?), Some(&own.required("accessKey")?));
                let (scheme, host) = endpoint.split_once("://").unwrap_or(("https", &endpoint));
                // Alibaba's service wants the bucket in the host's name.
                let (host, style) = if host.contains(".aliyuncs.com") {
                    (format!("{bucket}.{host}"), "&style=host")
                } else {
                    (host.to_owned(), "")
                };
                (
                    Some(format!("s3://{login}{bucket}")),
                    format!("?endpoint={}{style}", encoded(&format!("{scheme}://{host}"))),
                )
            }
            _ => (None, String::new()),
        };
        Ok(Self { system, parameters })
    }

    pub fn at(&self, path: &str) -> Folder {
        let is_rooted =
            self.system.as_ref().is_none_or(|system| system.starts_with("hdfs") || system.starts_with("file"))
                || path.starts_with('/');
        let path =
            hadoop::locate(self.system.as_deref(), &format!("{}{}", if is_rooted { "" } else { "/" }, path.trim()));
        Folder { path: path.trim_end_matches('/').to_owned(), parameters: self.parameters.clone() }
    }
}

/// The file system. A pair of name nodes is in its parameters.
fn name_nodes(own: &mut Section) -> Result<(Option<String>, String)> {
    let (system, mut config) = (Some(own.required("defaultFS")?), own.section("hadoopConfig")?);
    let Some(service) = config.text("dfs.nameservices")? else {
        return config.finish().map(|()| (system, String::new()));
    };
    let nodes = config.required(&format!("dfs.ha.namenodes.{service}"))?;
    let addresses =
        nodes.split(',').map(|node| config.required(&format!("dfs.namenode.rpc-address.{service}.{}", node.trim())));
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    config.pass_over(&[&format!("dfs.client.failover.proxy.provider.{service}"), "dfs.ha.automatic-failover.enabled"]);
    config.finish().map(|()| (system, format!("?namenodes={}", addresses.join(","))))
}
