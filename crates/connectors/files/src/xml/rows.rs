//! Finds the row elements of a document, and gives each as a small tree. No entity of the document's own is expanded.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use towpath_core::{Context, Error, Result};

use super::names;
use crate::text::{LONGEST_RECORD, charset, count_lines};
use crate::{FileOptions, options, packing};

const MOST_DEPTH: usize = 100;
/// The path of the rows is judged by this much of a document, unless no element has repeated by then.
const JUDGED_BYTES: u64 = 1 << 20;

/// An element or an attribute. Those inside it follow it, up to `end`.
pub struct Node {
    name: Range<usize>,
    text: Range<usize>,
    pub end: usize,
    pub is_nil: bool,
    is_attribute: bool,
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub line: u64,
    names: String,
    texts: String,
}

impl Tree {
    pub fn name(&self, at: usize) -> &str {
        &self.names[self.nodes[at].name.clone()]
    }

    pub fn text(&self, at: usize) -> &str {
        &self.texts[self.nodes[at].text.clone()]
    }

    pub fn children(&self, at: usize) -> impl Iterator<Item = usize> + Clone {
        let within = move |next: usize| Some(next).filter(|&next| next < self.nodes[at].end);
        std::iter::successors(within(at + 1), move |&child| within(self.nodes[child].end))
    }

    pub fn bytes(&self) -> usize {
        self.names.len() + self.texts.len()
    }

    pub fn is_flat(&self) -> bool {
        self.children(0).count() + 1 == self.nodes.len() && !self.nodes.iter().any(|node| node.is_attribute)
    }

    /// The row's own prefix is left out of a name, and any other is kept.
    fn open(&mut self, name: &str, own_prefix: &str, is_attribute: bool) -> usize {
        let (start, (prefix, local)) = (self.names.len(), name.split_once(':').unwrap_or(("", name)));
        if !prefix.is_empty() && prefix != own_prefix {
            self.names.extend([prefix, "_"]);
        }
        names::unescape(local, &mut self.names);
        self.nodes.push(Node { name: start..self.names.len(), text: 0..0, end: 0, is_nil: false, is_attribute });
        self.nodes.len() - 1
    }

    fn close(&mut self, at: usize, text: &str) {
        self.texts.push_str(text);
        (self.nodes[at].text, self.nodes[at].end) = (self.texts.len() - text.len()..self.texts.len(), self.nodes.len());
    }
}

/// Counts the lines that have been read, and keeps one row from taking all memory.
struct Counted {
    bytes: BufReader<Box<dyn Read + Send>>,
    /// The line of the buffer's start, and the buffer as it was filled.
    line: u64,
    filled: Vec<u8>,
    counted: usize,
    since_row: usize,
}

impl Counted {
    fn line(&mut self) -> u64 {
        let read = self.filled.len() - self.bytes.buffer().len();
        self.line += count_lines(&self.filled[std::mem::replace(&mut self.counted, read)..read], b'\n');
        self.line
    }
}

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(out).inspect(|&read| self.consume(read))
    }
}

impl BufRead for Counted {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.bytes.buffer().is_empty() {
            self.line();
            self.since_row += self.filled.len();
            if self.since_row > LONGEST_RECORD {
                return Err(io::Error::other("a row or a text is longer than the limit of 128 MiB"));
            }
            self.bytes.fill_buf()?.clone_into(&mut self.filled);
            self.counted = 0;
        }
        Ok(self.bytes.buffer())
    }

    #[inline]
    fn consume(&mut self, bytes: usize) {
        self.bytes.consume(bytes);
    }
}

pub struct Rows {
    reader: quick_xml::Reader<Counted>,
    buffer: Vec<u8>,
    /// The end of the rows' path, or with a leading slash all of it.
    wanted: String,
    /// The local names of the open elements, each after a slash.
    path: String,
    tree: Tree,
    /// The open elements of the row, and where the text of each starts in `text`.
    open: Vec<(usize, usize)>,
    text: String,
    has_rows: bool,
    /// Elements or attributes stand outside the rows.
    pub has_more_than_rows: bool,
}

/// The encoding that the declaration names. One with a byte order mark is known by that.
fn declared(path: &Path, options: &FileOptions) -> io::Result<Option<String>> {
    let mut start = Vec::new();
    packing::open(path, options)?.take(200).read_to_end(&mut start)?;
    Ok(match quick_xml::Reader::from_reader(start.trim_ascii_start()).read_event_into(&mut Vec::new()) {
        Ok(Event::Decl(declaration)) => declaration.encoding().and_then(Result::ok).map(String::from),
        _ => None,
    }
    // What could be read as ASCII is not UTF-16, whatever .NET has declared.
    .filter(|label| !label.to_lowercase().starts_with("utf-16")))
}

impl Rows {
    pub fn open(path: &Path, options: &FileOptions, row_path: &str) -> Result<Self> {
        let label = options.encoding.clone().or(declared(path, options).context(|| "cannot be read")?);
        let bytes = charset::open(path, options::encoding(label.as_deref().unwrap_or("utf-8"))?, options)
            .context(|| "cannot be read")?;
        let bytes = BufReader::with_capacity(64 << 10, bytes);
        let mut reader =
            quick_xml::Reader::from_reader(Counted { bytes, line: 1, filled: Vec::new(), counted: 0, since_row: 0 });
        reader.config_mut().expand_empty_elements = true;
        let steps =
            row_path.split('/').filter(|step| !step.is_empty()).map(|step| step.rsplit(':').next().unwrap_or(step));
        let is_whole = row_path.starts_with('/') && !row_path.starts_with("//");
        let wanted = steps.fold(if is_whole { "^" } else { "" }.to_owned(), |path, step| path + "/" + step);
        let (buffer, tree, open, text) = Default::default();
        Ok(Self {
            reader,
            buffer,
            wanted,
            path: "^".to_owned(),
            tree,
            open,
            text,
            has_rows: false,
            has_more_than_rows: false,
        })
    }

    pub fn position(&self) -> u64 {
        self.reader.buffer_position()
    }

    fn at_line(&mut self, error: Error) -> Error {
        let error = error.about(format_args!("line {}", self.reader.get_mut().line()));
        if error.message.to_lowercase().contains("utf-8") {
            error.hint("set `encoding` (`--encoding`) to the file's own, such as gbk")
        } else {
            error
        }
    }

    /// The path of the outermost element that repeats, or else of the only row that there can be.
    pub fn find_path(mut self) -> Result<String> {
        // Each path in the order of its first element, whether it has repeated, and whether it holds more than text.
        let (mut paths, mut siblings) = (indexmap::IndexMap::<String, (bool, bool)>::new(), vec![Vec::new()]);
        while self.position() < JUDGED_BYTES || !paths.values().any(|&(repeats, has_parts)| repeats && has_parts) {
            self.buffer.clear();
            self.reader.get_mut().since_row = 0;
            match self.reader.read_event_into(&mut self.buffer).context(|| "the XML is broken") {
                Ok(Event::Start(element)) if siblings.len() <= MOST_DEPTH && paths.len() < 10_000 => {
                    paths.entry(self.path.clone()).and_modify(|(_, has_parts)| *has_parts = true);
                    self.path.extend(["/", element.local_name().into_inner()]);
                    let entry = paths.entry(self.path.clone());
                    let (at, before) = (entry.index(), siblings.last_mut().expect("the document is open"));
                    let (repeats, has_parts) = entry.or_default();
                    *has_parts |= element.attributes().flatten().any(|own| {
                        own.key.as_namespace_binding().is_none() && !own.key.into_inner().starts_with("xsi:")
                    });
                    if before.contains(&at) {
                        *repeats = true
                    } else {
                        before.push(at)
                    }
                    siblings.push(Vec::new());
                }
                Ok(Event::Start(_) | Event::Eof) => break,
                Ok(Event::End(_)) => {
                    self.path.truncate(self.path.rfind('/').unwrap_or(1));
                    siblings.pop();
                }
                Ok(Event::Text(text)) if siblings.len() <= 2 && paths.len() <= 1 && !text.trim().is_empty() => {
                    return Err(Error::failed("it has text where XML has its rows"));
                }
                Ok(_) => {}
                Err(error) => return Err(self.at_line(error)),
            }
        }
        let depth = |path: &str| path.matches('/').count();
        let outermost = |test: &dyn Fn(&str, bool, bool) -> bool| {
            let found = paths
                .iter()
                .filter(|(path, (repeats, has_parts))| test(path, *repeats, *has_parts))
                .map(|(path, _)| path);
            let found: Vec<_> = found.collect();
            let is_inside = |path: &str| {
                found.iter().any(|outer| path.strip_prefix(outer.as_str()).is_some_and(|rest| rest.starts_with('/')))
            };
            Some(found.iter().filter(|path| !is_inside(path)).map(|path| &path[1..]).collect::<Vec<_>>())
                .filter(|found| !found.is_empty())
        };
        // A file with one row has the same path as one with many, if that row is all that its root holds.
        let only_child = paths.keys().filter(|path| depth(path) == 2).count() == 1;
        let holds_values = |outer: &str| {
            paths
                .iter()
                .any(|(path, (_, has_parts))| !has_parts && path.starts_with(outer) && depth(path) == depth(outer) + 1)
        };
        let lone = outermost(&|path, _, has_parts| only_child && depth(path) == 2 && has_parts).map(|lone| lone[0]);
        let repeated = outermost(&|_, repeats, has_parts| repeats && has_parts);
        // As `order` is in `orders` or `OrderList`.
        let is_named_by_root = |path: &str| {
            let names = path.to_lowercase();
            names[1..].split_once('/').is_some_and(|(root, own)| {
                let ending = root
                    .strip_prefix(own.trim_end_matches('y'))
                    .map(|ending| ending.trim_start_matches(['y', '_', '-']));
                matches!(ending, Some("s" | "es" | "ies" | "list")) || root.strip_prefix("arrayof") == Some(own)
            })
        };
        let is_row = |path: &&str| {
            let holds_repeated = repeated.iter().flatten().any(|inner| inner != path);
            is_named_by_root(path) || (holds_values(&format!("^{path}")) && !holds_repeated)
        };
        let candidates = match (lone.filter(is_row), lone.filter(|path| holds_values(&format!("^{path}")))) {
            (Some(row), _) => Some(vec![row]),
            (None, Some(outer)) => Some([vec![outer], repeated.unwrap_or_default()].concat()),
            (None, None) => repeated.or_else(|| outermost(&|_, repeats, _| repeats)).or(lone.map(|lone| vec![lone])),
        };
        match candidates.as_deref() {
            Some([only]) => Ok((*only).to_owned()),
            None if paths.values().all(|(_, has_parts)| !has_parts) => Ok("row".to_owned()),
            candidates => {
                let all: Vec<_> = paths.keys().take(5).map(|path| &path[1..]).collect();
                Err(Error::failed(format!("the rows may be any of {}", candidates.unwrap_or(&all).join(", ")))
                    .hint("set `row_path` (`--row-path`) to one of those"))
            }
        }
    }

    pub fn next(&mut self) -> Result<Option<&Tree>> {
        match self.advance() {
            Ok(has_row) => Ok(has_row.then_some(&self.tree)),
            Err(error) => Err(self.at_line(error)),
        }
    }

    fn advance(&mut self) -> Result<bool> {
        let Self { reader, buffer, wanted, path, tree, open, text, has_rows, has_more_than_rows } = self;
        let mut own_prefix = String::new();
        loop {
            buffer.clear();
            if open.is_empty() {
                reader.get_mut().since_row = 0;
            }
            match reader.read_event_into(buffer).context(|| "the XML is broken")? {
                Event::Start(element) => {
                    if open.len() > MOST_DEPTH || path.len() > 100 * MOST_DEPTH {
                        return Err(Error::failed("the elements nest deeper than the limit of 100"));
                    }
                    if open.is_empty() {
                        let outer = path.len();
                        path.extend(["/", element.local_name().into_inner()]);
                        if !path.ends_with(&**wanted) {
                            let is_around = wanted.starts_with(&**path)
                                && element.attributes().flatten().all(|own| own.key.as_namespace_binding().is_some());
                            *has_more_than_rows |= !is_around && (outer > 1 || wanted.starts_with('^'));
                            continue;
                        }
                        path.truncate(outer);
                        (tree.line, *has_rows) = (reader.get_mut().line(), true);
                        tree.nodes.clear();
                        tree.names.clear();
                        tree.texts.clear();
                        own_prefix.push_str(element.name().prefix().map_or("", |prefix| prefix.into_inner()));
                    }
                    open.push((start(tree, &element, &own_prefix)?, text.len()));
                }
                Event::End(_) => match open.pop() {
                    None => path.truncate(path.rfind('/').unwrap_or(1)),
                    Some((at, from)) => {
                        let has_elements = tree.nodes[at + 1..].iter().any(|node| !node.is_attribute);
                        tree.close(at, if has_elements { text[from..].trim() } else { &text[from..] });
                        text.truncate(from);
                        if open.is_empty() {
                            return Ok(true);
                        }
                    }
                },
                Event::Eof if path.len() > 1 || !open.is_empty() => {
                    return Err(Error::failed("the file ends before its elements do"));
                }
                Event::Eof if !*has_rows && *has_more_than_rows => {
                    return Err(Error::failed(format!("there is no element {}", wanted.trim_start_matches('^'))));
                }
                Event::Eof => return Ok(false),
                _ if open.is_empty() => {}
                Event::Text(part) => text.push_str(&part.xml10_content()),
                Event::CData(part) => text.push_str(&part.xml10_content()),
                Event::GeneralRef(entity) => match entity.resolve_char_ref().context(|| "the XML is broken")? {
                    Some(letter) => text.push(letter),
                    None => text.push_str(quick_xml::escape::resolve_xml_entity(&entity).ok_or_else(|| {
                        Error::failed(format!(
                            "&{}; is not one of XML's own five entities, and no others are expanded",
                            &*entity
                        ))
                    })?),
                },
                _ => {}
            }
        }
    }
}

#[inline]
fn start(tree: &mut Tree, element: &BytesStart, own_prefix: &str) -> Result<usize> {
    let at = tree.open(element.name().into_inner(), own_prefix, false);
    for attribute in element.attributes().with_checks(false) {
        let attribute = attribute.context(|| "the XML is broken")?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0).context(|| "the XML is broken")?;
        match attribute.key.into_inner() {
            name if name.ends_with(":nil") => tree.nodes[at].is_nil = matches!(&*value, "true" | "1"),
            name if attribute.key.as_namespace_binding().is_some() || name.starts_with("xsi:") => {}
            name => {
                let own = tree.open(name, own_prefix, true);
                tree.close(own, &value);
            }
        }
    }
    Ok(at)
}
