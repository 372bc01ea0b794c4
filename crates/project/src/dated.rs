//! A flow as it is on one business date.

use std::borrow::Cow;

use chrono::NaiveDate;
use towpath_deliver::Load;
use towpath_files::arrival::Sending;

use crate::{Connection, Flow, Hooks, Location};

/// What stands for the date in a file's path, and how that is spelled.
const DATES: [(&str, &str); 2] = [("{date}", "%Y-%m-%d"), ("{yyyymmdd}", "%Y%m%d")];

/// A pattern for a path on any date.
pub fn any_date(path: &str) -> String {
    DATES.iter().fold(path.to_owned(), |path, (mark, _)| path.replace(mark, "*"))
}

fn filled(text: &str, date: NaiveDate) -> String {
    DATES.iter().fold(text.to_owned(), |text, (mark, form)| text.replace(mark, &date.format(form).to_string()))
}

impl Connection {
    pub fn is_dated(&self) -> bool {
        matches!(&self.location, Location::File(path) | Location::Folder(path) if DATES.iter().any(|(mark, _)| path.to_string_lossy().contains(mark)))
    }

    /// Whether the SQL of a view has the date in it.
    fn has_dated_views(&self) -> bool {
        let is_dated = |text: &mut String| DATES.iter().any(|(mark, _)| text.contains(mark));
        self.database.views.iter().any(|(_, view)| view.clone().texts().any(is_dated))
    }

    fn fill_in(&mut self, date: NaiveDate) {
        let filled = |text: &str| filled(text, date);
        self.database.views.iter_mut().flat_map(|(_, view)| view.texts()).for_each(|text| *text = filled(text));
        if let Some(text) = self.is_dated().then(|| format!("{:?}", self.location))
            && let Location::File(path) | Location::Folder(path) = &mut self.location
        {
            let depth = |path: &str| towpath_places::disk::fixed_folder(path.as_ref()).components().count();
            self.options.dated_folders = depth(&filled(&text)) - depth(&any_date(&text));
            *path = filled(&text).into();
        }
        [&mut self.options.flag_file, &mut self.options.archive]
            .into_iter()
            .flatten()
            .for_each(|text| *text = filled(text));
    }
}

impl Flow {
    /// `until` ends the changes that are read from a changelog.
    pub fn on(&self, date: NaiveDate, until: Option<i64>) -> Cow<'_, Self> {
        let is_plain = |connection: &Connection| {
            !connection.is_dated()
                && !connection.holds_files()
                && connection.rebuilding.is_none()
                && !connection.has_dated_views()
        };
        if self.from.iter().chain([&self.to]).all(|table| is_plain(&table.connection)) && self.hooks == Hooks::default()
        {
            return Cow::Borrowed(self);
        }
        let mut flow = Self { reads_by_date: self.is_read_by_date(), ..self.clone() };
        for connection in flow.from.iter_mut().chain([&mut flow.to]).map(|table| &mut table.connection) {
            connection.fill_in(date);
            connection.rebuilding.iter_mut().for_each(|rebuilding| rebuilding.until = until);
        }
        let Hooks { before, clear, after } = &mut flow.hooks;
        [before, clear, after].into_iter().flatten().for_each(|sql| *sql = filled(sql, date));
        // A file holds all of its table, unless it is made anew for one day's rows or changes.
        let is_anew = self.to.connection.is_dated() || matches!(self.strategy.load, Load::Replace | Load::Partition(_));
        let is_partial = is_anew
            && (self.capture.is_by_date()
                || self.strategy.keeps_history()
                || self.select.as_ref().is_some_and(|query| query.contains(":date")));
        let options = &mut flow.to.connection.options;
        options.sending = options.flag_file.is_some().then_some(Sending { date, is_full: !is_partial });
        Cow::Owned(flow)
    }

    /// Whether it reads other files on each date.
    pub fn is_read_by_date(&self) -> bool {
        self.reads_by_date
            || self.from.iter().any(|from| from.connection.is_dated() || from.connection.has_dated_views())
    }
}
