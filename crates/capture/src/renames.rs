//! With no log to say so, tells a renamed column from one that was dropped while another was added.

use hashbrown::HashMap;
use towpath_core::{Column, Result, Spool, Table, Type, fit};

use crate::drift::Known;
use crate::keys::Keys;
use crate::reader::look_up;
use crate::{Reader, Request};

/// Pairs each column that is gone with a new one that holds mostly the same values, in a sample of rows. With
/// `may_guess`, one value for all the rows will do, and where no values tell, the same place and type. A wrong guess
/// would put a history's values under another column's name.
pub fn infer_renames(
    known: &[Known],
    source: &dyn Reader,
    target: &dyn Reader,
    may_guess: bool,
) -> Result<Vec<(String, String)>> {
    let (incoming, existing) = (source.table(), target.table());
    let is_gone = |known: &Known| incoming.position(&known.name).is_none() && existing.position(&known.name).is_some();
    let gone: Vec<_> = known.iter().enumerate().filter(|(_, known)| is_gone(known)).collect();
    let mut new: Vec<_> =
        incoming.columns.iter().enumerate().filter(|(_, column)| existing.position(&column.name).is_none()).collect();
    if gone.is_empty() || new.is_empty() {
        return Ok(Vec::new());
    }
    let key: Vec<_> = incoming.key.iter().filter(|name| existing.position(name).is_some()).cloned().collect();
    let has_key = !key.is_empty() && key.len() == incoming.key.len();
    let samples = has_key.then(|| {
        let ours = source.read(Request { is_sample: true, ..Request::of(incoming.column_names()) })?;
        let wanted = key
            .iter()
            .filter_map(|name| ours.table().column(name).cloned())
            .chain(gone.iter().map(|(_, known)| known.column()));
        let mut like = Spool::new(
            Table { key: key.clone(), ..Table::new(incoming.name.clone(), wanted.collect()) },
            source.room(),
        );
        let theirs = look_up(target, &mut like, Some(&Keys::of(&ours, &key, Ok)?), Default::default())?;
        Ok::<_, towpath_core::Error>((ours, theirs))
    });
    let (samples, mut renames) = (samples.transpose()?, Vec::new());
    for (place, old) in gone {
        let mut best = None;
        for (at, &(own_place, column)) in new.iter().enumerate() {
            let Agreement { alike, all, is_varied } = samples
                .as_ref()
                .map_or(Ok(Agreement::default()), |(ours, theirs)| agreement(ours, column, theirs, &old.name, &key))?;
            let is_in_place = place == own_place
                && column.holds_all_of(&old.column())
                && (column.ty == Type::Text) == (old.column().ty == Type::Text);
            let is_sure = is_varied || may_guess || incoming.key.contains(&column.name);
            if is_sure
                && (2 * alike > all || (all == 0 && is_in_place))
                && best.is_none_or(|(most, _)| (alike, is_in_place) > most)
            {
                best = Some(((alike, is_in_place), at));
            }
        }
        renames.extend(best.map(|(_, at)| (old.name.clone(), new.remove(at).1.name.clone())));
    }
    Ok(renames)
}

#[derive(Default)]
struct Agreement {
    /// The keys for which the target's old column has a value, and those for which the source's new one has the same.
    all: usize,
    alike: usize,
    /// The latter have more than one value.
    is_varied: bool,
}

fn agreement(ours: &Spool, new: &Column, theirs: &Spool, old: &str, key: &[String]) -> Result<Agreement> {
    let key: Vec<_> = key.iter().filter_map(|name| ours.table().column(name).cloned()).collect();
    let values = |spool: &Spool, name: &str, with_nulls: bool| {
        let (mut values, at) = (HashMap::new(), spool.table().require(name)?);
        for batch in spool.batches() {
            let batch = batch?.1;
            let nulls = batch.rows.column(at).clone();
            let rows = batch.keep(|row| with_nulls || nulls.is_valid(row))?.rows;
            let hashes = fit::hash_as(&rows, spool.table(), &[Column { name: name.to_owned(), ..new.clone() }])?;
            values.extend(fit::hash_as(&rows, spool.table(), &key)?.into_iter().zip(hashes));
        }
        Ok::<_, towpath_core::Error>(values)
    };
    let (ours, theirs) = (values(ours, &new.name, true)?, values(theirs, old, false)?);
    let pairs: Vec<_> = theirs.iter().filter_map(|(key, theirs)| Some((ours.get(key)?, theirs))).collect();
    let alike: Vec<_> = pairs.iter().filter(|(ours, theirs)| ours == theirs).collect();
    Ok(Agreement { all: pairs.len(), alike: alike.len(), is_varied: alike.iter().any(|pair| *pair != alike[0]) })
}
