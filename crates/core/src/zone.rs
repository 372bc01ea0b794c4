//! Wall clocks and days, in a project's time zone.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use crate::text::times::{self, DAY, SECOND};
use crate::{ColumnView, Type};

/// Instants are in microseconds, and days are counted, since 1970.
#[derive(Debug, Clone, Copy)]
pub struct Zone(pub Tz);

impl Zone {
    /// How far the zone's clocks are ahead of UTC at an instant.
    pub fn offset_at(self, instant: i64) -> i64 {
        let utc = DateTime::from_timestamp_micros(instant).unwrap_or_default().naive_utc();
        i64::from(self.0.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * SECOND
    }

    /// A time that the clocks show twice is the first, and one that they skip is read as if they had not.
    pub fn instant(self, local: i64) -> i64 {
        if self.0 == Tz::UTC {
            return local;
        }
        let clock = DateTime::from_timestamp_micros(local).unwrap_or_default().naive_utc();
        let offset = self.0.offset_from_local_datetime(&clock).earliest();
        local
            - offset.map_or_else(
                || self.offset_at(local - DAY),
                |offset| i64::from(offset.fix().local_minus_utc()) * SECOND,
            )
    }

    pub fn day_of(self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant)).div_euclid(DAY)
    }

    pub fn start_of(self, day: i64) -> i64 {
        self.instant(day * DAY)
    }

    /// The instant that a date, a time or such a text stands for. `None` for NULL and for anything else.
    #[inline]
    pub fn read(self, view: &ColumnView, row: usize) -> Option<i64> {
        clock_reading(view, row).map(|(value, is_local)| if is_local { self.instant(value) } else { value })
    }
}

/// A date, a time or such a text in microseconds, and whether it has no zone.
#[inline]
pub fn clock_reading(view: &ColumnView, row: usize) -> Option<(i64, bool)> {
    match view.ty {
        _ if view.is_null(row) => None,
        Type::Date => Some((view.ordinal(row)? * DAY, true)),
        Type::Timestamp | Type::Instant => Some((view.ordinal(row)?, view.ty == Type::Timestamp)),
        Type::Text => {
            times::parse_moment(view.bytes(row).trim_ascii(), None).map(|moment| (moment.micros, !moment.zoned))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_on_that_day() {
        let (zone, day) = (Zone(Tz::America__Sao_Paulo), i64::from(times::days(2017, 10, 15).unwrap()));
        assert_eq!([zone.day_of(zone.start_of(day) - 1), zone.day_of(zone.start_of(day))], [day - 1, day]);
    }
}
