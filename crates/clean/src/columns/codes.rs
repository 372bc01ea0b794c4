//! Maps codes to values, by a list in the project or by a table.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, StringArray};
use hashbrown::HashMap;
use towpath_core::text::shown;
use towpath_core::{ColumnView, Error, Result, Type, fit};

use crate::program::Kernel;
use crate::values::is_integer;
use crate::{ColumnRule, Lookup, Queries};

type Codes = HashMap<Vec<u8>, Option<String>>;

fn read(lookup: &Lookup, queries: &dyn Queries) -> Result<Codes> {
    let (rows, mut codes) = (queries.read(&lookup.query())?, Codes::new());
    for batch in rows.batches() {
        let batch = batch?.1.rows;
        let views = ColumnView::all(&batch, rows.table());
        for (row, code) in (0..batch.num_rows()).filter_map(|row| Some((row, views[0].plain(row)?))) {
            let value = views[1].text(row);
            if codes.insert(code.clone().into_bytes(), value.clone()).is_some_and(|other| other != value) {
                return Err(Error::failed(format!("{} has two values for the code {}", lookup.table, shown(&code))));
            }
        }
    }
    Ok(codes)
}

/// With `keeps`, an unknown code stays as it is, so the result is text.
pub fn step(
    rule: &ColumnRule,
    from: Type,
    keeps: bool,
    default: Option<&str>,
    queries: &Arc<dyn Queries>,
) -> Result<Option<(Type, Kernel)>> {
    let codes = OnceLock::new();
    let ty = match (&rule.map, &rule.lookup) {
        (Some(map), _) => {
            let spelled = |code: &String| match towpath_core::text::repeated(Some(code), from, 1) {
                Ok(value) => ColumnView::new(&value, from).plain(0).unwrap_or_default(),
                Err(_) => code.clone(),
            };
            codes.get_or_init(|| {
                Ok(map.iter().map(|(code, value)| (spelled(code).into_bytes(), value.clone())).collect())
            });
            let values = || map.values().flatten().map(String::as_str).chain(default);
            match () {
                () if values().all(is_integer) => Type::Int64,
                () if values().all(|value| ["true", "false"].contains(&value)) => Type::Bool,
                () => Type::Text,
            }
        }
        (None, Some(lookup)) => queries.describe(&lookup.query())?.columns[1].ty,
        (None, None) => return Ok(None),
    };
    let (ty, lookup, queries) =
        (if keeps || rule.ty.is_some() { Type::Text } else { ty }, rule.lookup.clone(), queries.clone());
    let kernel: Kernel = Box::new(move |inputs, rows, misfits| {
        let codes = codes.get_or_init(|| lookup.as_ref().map_or(Ok(Codes::new()), |lookup| read(lookup, &*queries)));
        let (codes, view, mut code) =
            (codes.as_ref().map_err(Error::clone)?, ColumnView::new(&inputs[0], from), Vec::new());
        let value = |row| {
            code.clear();
            inputs[0].is_valid(row).then(|| view.write_plain(row, &mut code))?;
            match codes.get(&code) {
                Some(value) => value.as_deref().map(std::borrow::Cow::from),
                None if code.trim_ascii().is_empty() => None,
                None => {
                    misfits.push((row, format!("{} is no known code", view.shown(row))));
                    view.text(row).filter(|_| keeps).map(Into::into)
                }
            }
        };
        let texts: ArrayRef = Arc::new((0..rows).map(value).collect::<StringArray>());
        fit::convert(&texts, Type::Text, ty, misfits)
    });
    Ok(Some((ty, kernel)))
}
