//! A statement as words, names, strings and brackets.

/// Deeper brackets only hold expressions, which nothing here reads.
const DEEPEST: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Word(String),
    /// In backticks.
    Name(String),
    /// In single quotes, or in double ones, where it may be a name.
    Text(String),
    Sign(char),
    Group(Vec<Token>),
}

pub fn tokenize(sql: &str, has_escapes: bool) -> Vec<Token> {
    let (mut open, mut too_deep, mut rest) = (vec![Vec::new()], 0, sql);
    let is_wordy = |letter: char| letter.is_alphanumeric() || "_$".contains(letter) || !letter.is_ascii();
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest.split_once(end).map_or("", |(_, rest)| rest);
        let mut token = None;
        rest = match first {
            // The server runs what is in such a comment.
            '/' if rest.starts_with("/*!") || rest.starts_with("/*M!") => {
                after("!").trim_start_matches(|letter: char| letter.is_ascii_digit())
            }
            '/' if rest.starts_with("/*") => rest[2..].split_once("*/").map_or("", |(_, rest)| rest),
            '*' if rest.starts_with("*/") => &rest[2..],
            '-' if rest.starts_with("--") && rest[2..].starts_with(char::is_whitespace) => after("\n"),
            '#' => after("\n"),
            '`' | '\'' | '"' => {
                let (text, rest) = quoted(&rest[1..], first, has_escapes && first != '`');
                token = Some(if first == '`' { Token::Name(text) } else { Token::Text(text) });
                rest
            }
            _ if is_wordy(first) => {
                let (word, rest) = rest.split_at(rest.find(|letter| !is_wordy(letter)).unwrap_or(rest.len()));
                token = Some(Token::Word(word.to_owned()));
                rest
            }
            _ => {
                match first {
                    '(' if open.len() < DEEPEST => open.push(Vec::new()),
                    '(' => too_deep += 1,
                    ')' if too_deep > 0 => too_deep -= 1,
                    ')' if open.len() > 1 => token = open.pop().map(Token::Group),
                    _ => token = (!first.is_whitespace()).then_some(Token::Sign(first)),
                }
                &rest[1..]
            }
        };
        open.last_mut().into_iter().for_each(|tokens| tokens.extend(token.take()));
    }
    open.swap_remove(0)
}

/// The text up to the closing quote, and what follows that.
fn quoted(rest: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut text, mut letters) = (String::new(), rest.chars());
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == quote && !letters.as_str().starts_with(quote) => break,
            _ if letter == quote => text.extend(letters.next()),
            '\\' if has_escapes => match letters.next() {
                Some(wild @ ('%' | '_')) => text.extend(['\\', wild]),
                escaped => text.extend(escaped.map(|escaped| {
                    "0bnrtZ".find(escaped).map_or(escaped, |at| ['\0', '\x08', '\n', '\r', '\t', '\x1a'][at])
                })),
            },
            _ => text.push(letter),
        }
    }
    (text, letters.as_str())
}

/// Tokens that are read from the front.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    /// Takes these words, in any case, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut tokens = self.0.iter();
        let is_next = words
            .split(' ')
            .all(|word| matches!(tokens.next(), Some(Token::Word(own)) if own.eq_ignore_ascii_case(word)));
        if is_next {
            self.0 = tokens.as_slice();
        }
        is_next
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn eat_sign(&mut self, sign: char) -> bool {
        self.0.first() == Some(&Token::Sign(sign)) && self.skip()
    }

    pub fn skip(&mut self) -> bool {
        self.0.split_off_first().is_some()
    }

    /// What follows these words, wherever they stand outside brackets.
    pub fn after(mut self, words: &str) -> Option<Self> {
        while !self.eat(words) {
            self.skip().then_some(())?;
        }
        Some(self)
    }

    pub fn has(self, words: &str) -> bool {
        self.after(words).is_some()
    }

    pub fn name(&mut self) -> Option<String> {
        let (Token::Word(name) | Token::Name(name) | Token::Text(name)) = self.0.first()? else { return None };
        self.skip().then(|| name.clone())
    }

    pub fn group(&mut self) -> Option<Self> {
        let Token::Group(inside) = self.0.first()? else { return None };
        self.skip().then_some(Self(inside))
    }

    /// The pieces between commas.
    pub fn list(self) -> impl Iterator<Item = Self> {
        self.0.split(|token| *token == Token::Sign(',')).map(Self)
    }

    /// The name that starts each of those.
    pub fn names(self) -> Vec<String> {
        self.list().filter_map(|mut piece| piece.name()).collect()
    }

    /// Whether this name stands anywhere, in any case.
    pub fn mentions(self, name: &str) -> bool {
        self.0.iter().any(|token| match token {
            Token::Word(own) | Token::Name(own) => own.to_lowercase() == name.to_lowercase(),
            Token::Group(inside) => Tokens(inside).mentions(name),
            _ => false,
        })
    }
}
