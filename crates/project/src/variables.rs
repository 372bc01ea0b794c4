use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use towpath_core::{Error, Result};

/// Fills in each `${NAME}` from the environment; `$${` stands for `${`.
/// In a URL's user or password, a value is taken literally.
pub fn expand(text: &str) -> Result<String> {
    expand_with(text, |name| std::env::var(name).ok())
}

fn expand_with(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let login = text.find("://").zip(text.rfind('@')).map_or(0..0, |(start, end)| start..end);
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (expanded, rest) = (expanded + before + "${", after);
            continue;
        }
        let is_secret = login.contains(&(text.len() - after.len())) || before.ends_with("password=");
        let name;
        (name, rest) = after.split_once('}').ok_or_else(|| Error::usage("a `${` is never closed"))?;
        let value =
            variable(name).ok_or_else(|| Error::usage(format!("the environment variable {name} is not set")))?;
        expanded += before;
        expanded += &if is_secret { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value };
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_login_is_escaped() {
        let expanded = super::expand_with("mysql://etl:${X}@db/${X}", |_| Some("a/%41".to_owned()));
        assert_eq!(expanded.unwrap(), "mysql://etl:a%2F%2541@db/a/%41");
    }
}
