use arrow::array::ArrayRef;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use towpath_core::{Result, Type};

use crate::Mask;
use crate::values::{Made, as_text, map_text};

pub const REDACTED: &str = "***";

impl Mask {
    /// Whether different values stay different.
    pub fn tells_apart(&self) -> bool {
        self.hash.is_some()
    }

    pub fn apply(&self, array: &ArrayRef, ty: Type) -> Result<ArrayRef> {
        let keyed = self
            .hash
            .as_ref()
            .map(|key| Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("a key may have any length"));
        Ok(map_text(&as_text(array, ty)?, &mut Vec::new(), |text, out| {
            let (length, kept) = (text.chars().count(), self.keep_first.saturating_add(self.keep_last));
            match &keyed {
                Some(keyed) => *out = hex::encode(keyed.clone().chain_update(text).finalize().into_bytes()),
                // A value that is no longer than what is kept would be shown whole.
                None if kept == 0 || length <= kept => return Made::Text(REDACTED),
                None => {
                    let hidden = self.keep_first..length - self.keep_last;
                    out.extend(
                        text.chars().enumerate().map(|(at, letter)| if hidden.contains(&at) { '*' } else { letter }),
                    );
                }
            }
            Made::Written
        }))
    }
}
