use std::fmt::{self, Display};

const BUSY: &str = "another run is writing";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The call or the project is wrong. Running it again cannot help.
    Usage,
    /// The work was tried and failed.
    Failed,
    /// A connection was lost, or something was busy or changed under the work. Trying again may help.
    Passing,
    /// The target refused a value. Other rows may still load.
    Refused,
    /// A unique index of the target would have had a value twice.
    Duplicate,
    /// Rows have failed, and each failure is on record already.
    Stopped,
    /// The work was given up because something else failed, which has the real message.
    Cancelled,
}

/// One message for a person: what went wrong, the particulars, and what to do about it.
#[derive(Debug, Clone)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub details: Vec<String>,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), details: Vec::new(), hint: None }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Passing, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "stopped after another failure")
    }

    pub fn busy(table: impl Display) -> Self {
        Self::passing(format!("{BUSY} {table}")).hint("wait for that run to end, then run again")
    }

    pub fn is_busy(&self) -> bool {
        self.kind == ErrorKind::Passing && self.message.contains(BUSY)
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.details.push(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Puts the subject, such as a table or a file, before the message.
    pub fn about(mut self, subject: impl Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Keeps in `slot` the error that says most: the first that is no mere cancellation.
    pub fn keep_first(self, slot: &mut Option<Self>) {
        if slot.as_ref().is_none_or(|first| first.kind == ErrorKind::Cancelled) {
            *slot = Some(self);
        }
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.message.clone();
        for line in self.details.iter().flat_map(|detail| detail.lines()) {
            text += &format!("\n  {line}");
        }
        if let Some(hint) = &self.hint {
            text += &format!("\nhint: {hint}");
        }
        out.write_str(&hide_passwords(&crate::without_scratch(&text)))
    }
}

impl std::error::Error for Error {}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::failed(error.to_string())
    }
}

/// Turns a library's error into ours, saying what was being done.
pub trait Context<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("{}: {cause}", doing())))
    }
}

/// Masks the password of each URL in `text`, wherever a message may have quoted one.
pub fn hide_passwords(text: &str) -> String {
    let lines = text.split('\n').map(|line| {
        let mut line = line.to_owned();
        if let Some(start) = line.to_ascii_lowercase().find("password=").map(|at| at + "password=".len()) {
            let length = line[start..].find('&').unwrap_or(line.len() - start);
            line.replace_range(start..start + length, "***");
        }
        if let Some(user) = line.find(":/").map(|at| at + 2) {
            // A password may hold any character. If the URL's first word has no `@`, it holds a space.
            let word = line[user..].split(' ').next().unwrap_or_default();
            let login = word.rfind('@').or_else(|| line[user..].rfind('@'));
            if let Some((colon, end)) = word.find(':').zip(login).filter(|(colon, end)| colon < end) {
                line.replace_range(user + colon + 1..user + end, "***");
            }
        }
        line
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_masked_whatever_they_hold() {
        assert_eq!(hide_passwords("bad mysql://etl:p /#@ss:w@db/shop"), "bad mysql://etl:***@db/shop");
        assert_eq!(hide_passwords("postgres://db/x?password=a b@c&a=1"), "postgres://db/x?password=***&a=1");
        let denied = "mysql://etl@db:3306/x: Access denied for 'etl'@'host'";
        assert_eq!(hide_passwords(denied), denied);
    }
}
