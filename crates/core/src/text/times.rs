use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate};
use serde::Deserialize;

use super::numbers::{ZEROS, digit_pairs, non_digits};

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The years 1 to 9999, in days since 1970.
pub const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
/// The same years in microseconds.
pub const MICROS: RangeInclusive<i64> = *DAYS.start() as i64 * DAY..=(*DAYS.end() as i64 + 1) * DAY - 1;
const DAYS_BEFORE_1970: i32 = 719_163;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How to read a date such as 03/04/2026.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// A date, with or without a time and a zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970, and in UTC if `zoned`.
    pub micros: i64,
    pub has_time: bool,
    pub zoned: bool,
}

impl Moment {
    pub fn whole_day(self) -> Option<i32> {
        (self.micros % DAY == 0).then_some((self.micros / DAY) as i32)
    }
}

/// Days since 1970, if the date exists. Every date that is read passes here, so it does not branch on the month.
#[inline]
pub fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    const BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let [before, after] = *BEFORE_MONTH.get(month.wrapping_sub(1) as usize..)?.first_chunk()?;
    let is_leap = year.is_multiple_of(4) & (!year.is_multiple_of(100) | year.is_multiple_of(400));
    let (length, past) = (after - before + u32::from(is_leap & (month == 2)), year.wrapping_sub(1));
    if past >= 9999 || day.wrapping_sub(1) >= length {
        return None;
    }
    let in_year = before + u32::from(is_leap & (month > 2)) + day;
    Some((past * 365 + past / 4 - past / 100 + past / 400 + in_year) as i32 - DAYS_BEFORE_1970)
}

/// Reads `YYYY-MM-DD` and nothing else.
#[inline]
pub fn parse_iso_date(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let [century, year, month, day] = two_digit_numbers([y1, y2, y3, y4, m1, m2, d1, d2])?;
    days(century * 100 + year, month, day)
}

/// Reads `YYYY-MM-DD HH:MM:SS`, or the same with a `T`, and nothing else.
#[inline]
pub fn parse_iso_timestamp(text: &[u8]) -> Option<i64> {
    let (date, &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2]) = text.split_at_checked(10)? else { return None };
    let (day, [hours, minutes, seconds, _]) =
        (parse_iso_date(date)?, two_digit_numbers([h1, h2, m1, m2, s1, s2, b'0', b'0'])?);
    (hours < 24 && minutes < 60 && seconds < 60)
        .then(|| i64::from(day) * DAY + i64::from((hours * 60 + minutes) * 60 + seconds) * SECOND)
}

#[inline(always)]
fn two_digit_numbers(text: [u8; 8]) -> Option<[u32; 4]> {
    let digits = u64::from_le_bytes(text) ^ ZEROS;
    (non_digits(digits) == 0).then(|| [0, 16, 32, 48].map(|shift| u32::from((digit_pairs(digits) >> shift) as u16)))
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &[u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    fn number(&mut self, widths: RangeInclusive<usize>) -> Option<u32> {
        let digits = self.take_while(u8::is_ascii_digit);
        widths.contains(&digits.len()).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    fn month_name(&mut self) -> Option<u32> {
        let word = self.take_while(u8::is_ascii_alphabetic);
        let named =
            |month: &&str| month.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        MONTHS.iter().position(named).filter(|_| word.len() >= 3).map(|at| at as u32 + 1)
    }

    fn gap(&mut self) {
        self.take_while(|byte| b" ,-/.".contains(byte));
    }

    fn date(&mut self, order: Option<DateOrder>) -> Option<i32> {
        if self.0.first()?.is_ascii_alphabetic() {
            let month = self.month_name()?;
            self.gap();
            let day = self.number(1..=2)?;
            self.gap();
            return days(self.number(4..=4)?, month, day);
        }
        let width = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let first = self.number(1..=8)?;
        if width == 8 {
            return days(first / 10_000, first / 100 % 100, first % 100);
        }
        if width == 4 && self.eat("年") {
            let month = self.number(1..=2).filter(|_| self.eat("月"))?;
            return days(first, month, self.number(1..=2).filter(|_| self.eat("日") || self.eat("号"))?);
        }
        let separator = ["-", "/", ".", " "].into_iter().find(|separator| self.eat(separator))?;
        if width <= 2 && self.0.first()?.is_ascii_alphabetic() {
            let month = self.month_name()?;
            self.gap();
            return days(self.number(4..=4)?, month, first);
        }
        let second = self.number(1..=2).filter(|_| separator != " " && self.eat(separator))?;
        match (width, order) {
            (4, _) => days(first, second, self.number(1..=2)?),
            (1 | 2, Some(DateOrder::Dmy)) => days(self.number(4..=4)?, second, first),
            (1 | 2, Some(DateOrder::Mdy)) => days(self.number(4..=4)?, first, second),
            _ => None,
        }
    }

    /// `hours:minutes[:seconds[.fraction]]` in microseconds.
    fn clock(&mut self, hour_digits: usize) -> Option<i64> {
        let hours = self.number(1..=hour_digits).filter(|_| self.eat(":"))?;
        let minutes = self.number(2..=2).filter(|&minutes| minutes < 60)?;
        let mut micros = (i64::from(hours) * 60 + i64::from(minutes)) * 60 * SECOND;
        if self.eat(":") {
            micros += i64::from(self.number(2..=2).filter(|&seconds| seconds < 60)?) * SECOND;
            if self.eat(".") {
                let digits = self.take_while(u8::is_ascii_digit);
                if digits.is_empty() || digits.iter().skip(6).any(|&digit| digit != b'0') {
                    return None;
                }
                micros +=
                    (0..6).fold(0, |sum, at| sum * 10 + digits.get(at).map_or(0, |digit| i64::from(digit - b'0')));
            }
        }
        Some(micros)
    }

    fn time_of_day(&mut self) -> Option<i64> {
        const HOUR: i64 = 3600 * SECOND;
        let micros = self.clock(2).filter(|&micros| micros < DAY)?;
        self.eat(" ");
        let afternoon = self.eat("pm");
        if afternoon || self.eat("am") {
            return (HOUR..13 * HOUR)
                .contains(&micros)
                .then(|| micros % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR);
        }
        Some(micros)
    }

    /// The distance east of UTC, in microseconds.
    fn zone(&mut self) -> Option<i64> {
        if (self.eat("z") || self.eat("utc") || self.eat("gmt")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat("+") { 1 } else { self.eat("-").then_some(-1)? };
        let (hours, minutes) = match self.0.len() {
            4 if self.0[1] != b':' => self.number(4..=4).map(|both| (both / 100, both % 100))?,
            _ => (self.number(1..=2)?, if self.eat(":") { self.number(2..=2)? } else { 0 }),
        };
        (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 60 + minutes) * 60 * SECOND)
    }
}

/// Reads a date in any usual spelling. One with the year last and the month as a number needs `order`.
#[inline]
pub fn parse_moment(text: &[u8], order: Option<DateOrder>) -> Option<Moment> {
    let plain = parse_iso_timestamp(text).map(|micros| Moment { micros, has_time: true, zoned: false });
    plain.or_else(|| parse_any_moment(text, order))
}

fn parse_any_moment(text: &[u8], order: Option<DateOrder>) -> Option<Moment> {
    let mut cursor = Cursor(text);
    let day = match text.split_at_checked(10).and_then(|(date, rest)| Some((parse_iso_date(date)?, rest))) {
        Some((day, rest)) => {
            cursor.0 = rest;
            day
        }
        None => cursor.date(order)?,
    };
    let mut moment = Moment { micros: i64::from(day) * DAY, has_time: !cursor.0.is_empty(), zoned: false };
    if moment.has_time {
        let parted = !cursor.take_while(|byte| b"T ,".contains(byte)).is_empty();
        moment.micros += cursor.time_of_day().filter(|_| parted || !text.is_ascii())?;
        cursor.eat(" ");
        moment.zoned = !cursor.0.is_empty();
        if moment.zoned {
            moment.micros -= cursor.zone()?;
        }
    }
    (cursor.0.is_empty() && MICROS.contains(&moment.micros)).then_some(moment)
}

pub fn parse_time(text: &[u8]) -> Option<i64> {
    let mut cursor = Cursor(text);
    cursor.time_of_day().filter(|_| cursor.0.is_empty())
}

pub fn parse_duration(text: &[u8]) -> Option<i64> {
    let mut cursor = Cursor(text);
    let sign = if cursor.eat("-") { -1 } else { 1 };
    cursor.clock(9).filter(|_| cursor.0.is_empty()).map(|micros| sign * micros)
}

#[inline]
fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}

pub fn write_date(days: i32, out: &mut Vec<u8>) {
    match NaiveDate::from_num_days_from_ce_opt(days.saturating_add(DAYS_BEFORE_1970)) {
        Some(date) if DAYS.contains(&days) => {
            let year = date.year() as u32;
            let [[c1, c2], [y1, y2], [m1, m2], [d1, d2]] =
                [year / 100, year % 100, date.month(), date.day()].map(two_digits);
            out.extend_from_slice(&[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2]);
        }
        Some(date) => out.extend_from_slice(date.to_string().as_bytes()),
        None => out.extend_from_slice(format!("{days} days after 1970-01-01").as_bytes()),
    }
}

/// Writes `[-]hours:minutes:seconds`, and as much of the fraction as is not zero.
pub fn write_duration(micros: i64, out: &mut Vec<u8>) {
    if micros < 0 {
        out.push(b'-');
    }
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, (micros.unsigned_abs() % 1_000_000) as u32);
    if seconds >= 360_000 {
        super::numbers::write_integer(seconds / 360_000, out);
    }
    let [[h1, h2], [m1, m2], [s1, s2]] =
        [seconds / 3600 % 100, seconds / 60 % 60, seconds % 60].map(|part| two_digits(part as u32));
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if fraction > 0 {
        out.push(b'.');
        out.extend_from_slice([fraction / 10_000, fraction / 100 % 100, fraction % 100].map(two_digits).as_flattened());
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn write_timestamp(micros: i64, out: &mut Vec<u8>) {
    write_date(micros.div_euclid(DAY) as i32, out);
    out.push(b' ');
    write_duration(micros.rem_euclid(DAY), out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: Option<DateOrder>) -> Option<String> {
        let mut out = Vec::new();
        write_timestamp(parse_moment(text.as_bytes(), order)?.micros, &mut out);
        String::from_utf8(out).ok()
    }

    #[test]
    fn usual_spellings_give_one_date() {
        for text in
            ["2026-03-04", "2026/3/4", "2026.03.04", "2026年3月4日", "4 Mar 2026", "04-MAR-2026", "March 4, 2026"]
        {
            assert_eq!(read(text, None).as_deref(), Some("2026-03-04 00:00:00"), "{text}");
        }
        for text in
            ["2026-03-04T13:05:00Z", "2026-03-04 21:05+08:00", "2026/3/4 1:05 PM", "2026-03-04 08:05:00.000 -0500"]
        {
            assert_eq!(read(text, None).as_deref(), Some("2026-03-04 13:05:00"), "{text}");
        }
    }

    #[test]
    fn doubtful_and_impossible_dates_are_refused() {
        for text in
            ["03/04/2026", "2026-02-30", "2026-03-04 24:00", "2026-03-04 10:00:00.1234567", "0000-01-01", "3/4/26"]
        {
            assert_eq!(read(text, None), None, "{text}");
        }
        assert_eq!(read("03/04/2026", Some(DateOrder::Dmy)).as_deref(), Some("2026-04-03 00:00:00"));
    }

    #[test]
    fn days_agree_with_chrono() {
        for (year, month, day) in [1, 4, 100, 1900, 2000, 2023, 2024, 9999]
            .into_iter()
            .flat_map(|year| (0..14 * 33).map(move |at| (year, at / 33, at % 33)))
        {
            assert_eq!(
                days(year, month, day),
                NaiveDate::from_ymd_opt(year as i32, month, day).map(|date| date.to_epoch_days())
            );
        }
    }

    #[test]
    fn times_come_back_from_their_text() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let (micros, span) = (random.i64(MICROS), random.i64(-40 * DAY..40 * DAY));
            let (mut moment, mut duration) = (Vec::new(), Vec::new());
            write_timestamp(micros, &mut moment);
            write_duration(span, &mut duration);
            assert_eq!(parse_moment(&moment, None).map(|moment| moment.micros), Some(micros));
            assert_eq!(parse_duration(&duration), Some(span));
        }
    }
}
