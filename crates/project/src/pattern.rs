/// Names in which `*` stands for any text and `?` for any one character. Case does not matter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(Vec<Piece>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Piece {
    Any,
    One,
    Letter(char),
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let piece = |letter| match letter {
            '*' => Piece::Any,
            '?' => Piece::One,
            _ => Piece::Letter(letter),
        };
        Self(text.to_lowercase().chars().map(piece).collect())
    }

    pub fn is_wild(&self) -> bool {
        self.0.iter().any(|piece| !matches!(piece, Piece::Letter(_)))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.overlaps(&Self(name.to_lowercase().chars().map(Piece::Letter).collect()))
    }

    /// Whether some name matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let differ = |(a, b): (&Piece, &Piece)| a != b;
        let is_letters = |(a, b): &(&Piece, &Piece)| matches!((a, b), (Piece::Letter(_), Piece::Letter(_)));
        if self == other || self.0.iter().zip(&other.0).take_while(is_letters).any(differ) {
            return self == other;
        }
        // `reached[j]`: the pieces so far and the other's first `j` can spell the same text.
        let (mut reached, theirs) = (vec![false; other.0.len() + 1], &other.0);
        reached[0] = true;
        for ours in self.0.iter().map(Some).chain([None]) {
            let mut next = vec![false; reached.len()];
            for at in 0..reached.len() {
                if !reached[at] {
                    continue;
                }
                match (ours, theirs.get(at)) {
                    (Some(Piece::Any), None) => next[at] = true,
                    (Some(Piece::Any), Some(_)) | (_, Some(Piece::Any)) => (next[at], reached[at + 1]) = (true, true),
                    (Some(Piece::Letter(a)), Some(Piece::Letter(b))) if a != b => {}
                    (Some(_), Some(_)) => next[at + 1] = true,
                    _ => {}
                }
            }
            if ours.is_some() {
                reached = next;
            }
        }
        reached[theirs.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn patterns_overlap_where_one_name_fits_both() {
        for (a, b, expected) in [
            ("ods_*", "ODS_orders", true),
            ("ods_*", "*_2026", true),
            ("ods_*", "dim_*", false),
            ("t?", "t10", false),
            ("订单*", "订单", true),
            ("*a", "*b", false),
        ] {
            assert_eq!(
                (Pattern::new(a).overlaps(&Pattern::new(b)), Pattern::new(b).overlaps(&Pattern::new(a))),
                (expected, expected),
                "{a} {b}"
            );
        }
    }
}
