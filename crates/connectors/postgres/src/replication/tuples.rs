//! The rows of a change, from the server's text straight into Arrow.

use std::ops::Range;

use towpath_core::text::{self, numbers};
use towpath_core::{ChangeBuilder, ColumnBuilder, Commit, Mark, Op, Result, Type};
use towpath_sql::Session;

use crate::client::Client;

#[inline]
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

pub fn take_name(bytes: &mut &[u8]) -> Option<String> {
    let name = bytes.split_off(..=bytes.iter().position(|&byte| byte == 0)?)?;
    Some(String::from_utf8_lossy(&name[..name.len() - 1]).into_owned())
}

#[derive(Clone)]
enum Cell {
    Null,
    /// A long value that the change left alone, or one that is not of the replica identity.
    Absent,
    /// Where the text is in the message.
    Text(Range<usize>),
}

pub struct Tuples {
    old: Vec<Cell>,
    new: Vec<Cell>,
    /// The digits of a fraction in the server's currency.
    money_scale: u32,
}

/// Reads the row that starts at `at`, and returns where it ends.
#[inline]
fn split(message: &[u8], mut at: usize, cells: &mut Vec<Cell>) -> Option<usize> {
    let count = u16::from_be_bytes(*message.get(at..)?.first_chunk()?);
    at += 2;
    for _ in 0..count {
        at += 1;
        cells.push(match message.get(at - 1)? {
            b'n' => Cell::Null,
            b'u' => Cell::Absent,
            b't' => {
                let start = at + 4;
                at = start + u32::from_be_bytes(*message.get(at..)?.first_chunk()?) as usize;
                Cell::Text(start..at)
            }
            _ => return None,
        });
    }
    (at <= message.len()).then_some(at)
}

impl Tuples {
    pub fn new(client: &mut Client) -> Result<Self> {
        let scale = client.value("SELECT scale(0::money::numeric)")?.and_then(|scale| scale.parse().ok());
        Ok(Self { old: Vec::new(), new: Vec::new(), money_scale: scale.unwrap_or(2) })
    }

    /// `message` is what follows the table's OID. `identity` is true for the columns that a key has.
    #[inline]
    pub fn push(
        &mut self,
        message: &[u8],
        op: Op,
        commit: Commit,
        identity: &[bool],
        builder: &mut ChangeBuilder,
    ) -> Option<()> {
        self.old.clear();
        self.new.clear();
        let mut at = 0;
        if matches!(message.first()?, b'K' | b'O') {
            at = split(message, 1, &mut self.old)?;
            let others =
                self.old.iter_mut().zip(identity).filter(|(_, is_identity)| message[0] == b'K' && !**is_identity);
            others.for_each(|(cell, _)| *cell = Cell::Absent);
            self.push_row(
                message,
                &self.old,
                Mark::new(if op == Op::Delete { op } else { Op::Before }, commit),
                builder,
            )?;
        }
        if op != Op::Delete {
            split(message, at + 1, &mut self.new)?;
            self.new
                .iter_mut()
                .zip(&self.old)
                .filter(|(new, _)| matches!(new, Cell::Absent))
                .for_each(|(new, old)| new.clone_from(old));
            self.push_row(message, &self.new, Mark::new(op, commit), builder)?;
        }
        Some(())
    }

    #[inline]
    fn push_row(&self, message: &[u8], cells: &[Cell], mark: Mark, builder: &mut ChangeBuilder) -> Option<()> {
        let mut cells = cells.iter();
        for at in 0..builder.table.columns.len() {
            // The stream leaves generated columns out.
            match if builder.table.columns[at].generated { &Cell::Absent } else { cells.next()? } {
                Cell::Null => builder.batch.columns[at].push_null(),
                Cell::Absent => builder.push_absent(at, mark.op),
                Cell::Text(range) => {
                    let text = &message[range.clone()];
                    if self.push_value(&mut builder.batch.columns[at], text).is_none() {
                        // Its spelling is that of a snapshot.
                        let is_instant = builder.batch.columns[at].ty() == Type::Instant;
                        let text = String::from_utf8_lossy(text);
                        builder.push_odd(
                            at,
                            if is_instant { text.replace("+00", "+00:00") } else { text.into_owned() }.as_bytes(),
                        );
                    }
                }
            }
        }
        builder.end_row(mark, message.len());
        Some(())
    }

    #[inline]
    fn push_value(&self, builder: &mut ColumnBuilder, text: &[u8]) -> Option<()> {
        match builder.ty() {
            ty if ty.is_carried_as_text() => builder.push_bytes(text),
            Type::Float32 => builder.push_f32(str::from_utf8(text).ok()?.parse().ok()?),
            Type::Float64 => builder.push_f64(str::from_utf8(text).ok()?.parse().ok()?),
            Type::Decimal(precision, scale) => match numbers::parse_decimal(text, precision, scale) {
                Some(value) => builder.push_decimal(value),
                None => builder.push_decimal(self.money(text, scale)?),
            },
            _ => return text::push(builder, text, None),
        }
        Some(())
    }

    /// Money is written in the server's locale, with a sign or brackets if it is negative.
    fn money(&self, text: &[u8], scale: u8) -> Option<i128> {
        let mut digits = text.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| i128::from(digit - b'0'));
        let first = digits.next()?;
        let units = digits.fold(first, |sum, digit| sum * 10 + digit)
            * 10i128.pow(u32::from(scale).checked_sub(self.money_scale)?);
        Some(if text.iter().any(|byte| b"-(".contains(byte)) { -units } else { units })
    }
}
