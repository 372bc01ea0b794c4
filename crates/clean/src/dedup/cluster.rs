//! From pairs to groups. The best pairs join first, and none joins two records that a user has called different.

use hashbrown::HashMap;
use rayon::prelude::*;

use super::Number;
use super::compare::Scorer;

/// In a larger block, each record is compared only with its neighbours, so that time does not grow by the square.
pub const MOST_IN_BLOCK: usize = 200;
pub const NEIGHBOURS: usize = 50;

/// Records are known here by their ranks, which do not depend on the order in which they came.
#[derive(Clone, Copy)]
pub struct Link {
    pub ends: [u32; 2],
    /// `None` if a user has said that they are the same.
    pub score: Option<f32>,
}

pub struct Sets {
    parents: Vec<u32>,
    /// For a set's root, the records that must stay out of it.
    barred: HashMap<u32, Vec<u32>>,
}

impl Sets {
    pub fn new(count: usize, different: &[[u32; 2]]) -> Self {
        let mut barred = HashMap::<_, Vec<_>>::new();
        different.iter().flat_map(|&[a, b]| [(a, b), (b, a)]).for_each(|(a, b)| barred.entry(a).or_default().push(b));
        Self { parents: (0..count as u32).collect(), barred }
    }

    /// A set's lowest record.
    pub fn root(&mut self, mut record: u32) -> u32 {
        while self.parents[record as usize] != record {
            self.parents[record as usize] = self.parents[self.parents[record as usize] as usize];
            record = self.parents[record as usize];
        }
        record
    }

    /// False if they are in one set already, or must not be.
    pub fn join(&mut self, ends: [u32; 2]) -> bool {
        let [a, b] = ends.map(|end| self.root(end));
        let (low, high) = (a.min(b), a.max(b));
        if low == high || self.barred.get(&high).cloned().into_iter().flatten().any(|other| self.root(other) == low) {
            return false;
        }
        self.parents[high as usize] = low;
        self.barred.remove(&high).into_iter().for_each(|barred| self.barred.entry(low).or_default().extend(barred));
        true
    }
}

fn best_first(links: &mut [Link]) {
    links.par_sort_unstable_by_key(|link| (link.score.map(|score| std::cmp::Reverse(score.to_bits())), link.ends));
}

pub struct Pairing<'a> {
    pub scorer: &'a Scorer,
    /// Each rank's row.
    pub numbers: &'a [Number],
    pub different: &'a [[u32; 2]],
}

impl Pairing<'_> {
    /// The links of one block, less those that others imply.
    fn within(&self, block: &[(u64, u32)], earlier: &[Vec<u64>], is_ruled: &dyn Fn(u32) -> bool) -> Vec<Link> {
        let (mut records, mut links): (Vec<_>, _) =
            (block.iter().map(|&(_, rank)| (rank, self.numbers[rank as usize])).collect(), Vec::new());
        let reach = if block.len() > MOST_IN_BLOCK { NEIGHBOURS } else { block.len() };
        (block.len() > MOST_IN_BLOCK).then(|| records.sort_by_cached_key(|(_, number)| self.scorer.sort_key(*number)));
        for (at, &(_, a)) in records.iter().enumerate() {
            for (other, &(_, b)) in records.iter().enumerate().skip(at + 1).take(reach) {
                if !earlier.iter().any(|ids| ids[a as usize] != 0 && ids[a as usize] == ids[b as usize]) {
                    links.extend(
                        self.scorer
                            .score(a, b)
                            .map(|score| Link { ends: [at as u32, other as u32], score: Some(score) }),
                    );
                }
            }
        }
        if links.len() >= records.len() && !records.iter().any(|(rank, _)| is_ruled(*rank)) {
            let mut sets = Sets::new(records.len(), &[]);
            best_first(&mut links);
            links.retain(|link| sets.join(link.ends));
        }
        for link in &mut links {
            link.ends = link.ends.map(|at| records[at as usize].0);
            link.ends.sort_unstable();
        }
        links
    }

    /// `blocks` has each row's id in each way of blocking. Returns the sets, the links that have made them, and the number of records in large blocks.
    pub fn cluster(&self, mut blocks: Vec<Vec<u64>>, same: &[[u32; 2]]) -> (Sets, Vec<Link>, usize) {
        let mut sets = Sets::new(self.numbers.len(), self.different);
        let (mut links, mut crowded): (Vec<_>, _) = (same.iter().map(|&ends| Link { ends, score: None }).collect(), 0);
        for at in 0..blocks.len() {
            let ids = self.numbers.iter().zip(0..).map(|(&number, rank)| (blocks[at][number as usize], rank));
            let mut ids: Vec<_> = ids.filter(|(id, _)| *id != 0).collect();
            ids.par_sort_unstable();
            let own = ids.par_chunk_by(|a, b| a.0 == b.0).filter(|block| block.len() > 1);
            links.par_extend(
                own.flat_map_iter(|block| self.within(block, &blocks[..at], &|rank| sets.barred.contains_key(&rank))),
            );
            // Their pairs have not all been seen, so a later block is not to pass them over.
            for &(_, rank) in ids.chunk_by(|a, b| a.0 == b.0).filter(|block| block.len() > MOST_IN_BLOCK).flatten() {
                blocks[at][self.numbers[rank as usize] as usize] = 0;
                crowded += 1;
            }
        }
        best_first(&mut links);
        links.retain(|link| sets.join(link.ends));
        (sets, links, crowded)
    }
}
