use towpath_core::Result;

use crate::arguments::Common;
use crate::{Exit, output};

pub fn uninstall(flows: &[String], id: Option<&str>, all: bool, common: &Common) -> Result<Exit> {
    let engine = common.engine()?;
    let mut removals = if id.is_some() { Vec::new() } else { engine.uninstall(flows)? };
    if all || id.is_some() {
        removals.append(&mut engine.uninstall_strays(id)?);
    }
    removals.retain(|removal| !removal.removed.is_empty());
    if common.json {
        output::print_json(&removals)?;
    } else if removals.is_empty() {
        output::print("nothing was installed")?;
    }
    for removal in removals.iter().filter(|_| !common.json) {
        removal
            .removed
            .iter()
            .try_for_each(|what| output::print(format_args!("{}: removed {what}", removal.connection)))?;
    }
    Ok(Exit::Done)
}
