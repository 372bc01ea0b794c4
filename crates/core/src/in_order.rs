//! Lets parts work side by side while their output lands in the order of their numbers.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// How much one part may hold back, and how much all finished parts may, before they wait their turn.
const HELD_BYTES: usize = 32 << 20;

struct State<T> {
    turn: usize,
    parked: BTreeMap<usize, (Vec<T>, usize)>,
    spoiled: bool,
}

pub struct InOrder<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { turn: 0, parked: BTreeMap::new(), spoiled: false }), changed: Condvar::new() }
    }
}

impl<T> InOrder<T> {
    /// The number of the first part that has not landed.
    pub fn turn(&self) -> usize {
        self.state.lock().turn
    }

    pub fn slot(&self, number: usize) -> Slot<'_, T> {
        Slot { order: self, number, held: Vec::new(), bytes: 0, finished: false }
    }
}

/// One part's place in the order. Dropping it unfinished cancels the parts that wait.
pub struct Slot<'a, T> {
    order: &'a InOrder<T>,
    number: usize,
    held: Vec<T>,
    bytes: usize,
    finished: bool,
}

impl<T> Slot<'_, T> {
    pub fn wait_turn(&self) -> Result<()> {
        let mut state = self.order.state.lock();
        self.order.changed.wait_while(&mut state, |state| state.turn != self.number && !state.spoiled);
        if state.spoiled { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Gives `item` to `land` now if it is this part's turn, and otherwise later.
    pub fn push(&mut self, item: T, bytes: usize, land: impl FnMut(T) -> Result<()>) -> Result<()> {
        self.held.push(item);
        self.bytes += bytes;
        if self.bytes < HELD_BYTES && self.order.state.lock().turn != self.number {
            return Ok(());
        }
        self.wait_turn()?;
        self.bytes = 0;
        self.held.drain(..).try_for_each(land)
    }

    pub fn finish(mut self, mut land: impl FnMut(T) -> Result<()>) -> Result<()> {
        let mut items = std::mem::take(&mut self.held);
        let mut state = self.order.state.lock();
        if state.turn != self.number && state.parked.values().map(|(_, bytes)| bytes).sum::<usize>() < HELD_BYTES {
            state.parked.insert(self.number, (items, self.bytes));
            self.finished = true;
            return Ok(());
        }
        drop(state);
        self.wait_turn()?;
        while !self.finished {
            items.drain(..).try_for_each(&mut land)?;
            let mut state = self.order.state.lock();
            state.turn += 1;
            let turn = state.turn;
            match state.parked.remove(&turn) {
                Some((parked, _)) => items = parked,
                None => self.finished = true,
            }
        }
        Ok(())
    }
}

impl<T> Drop for Slot<'_, T> {
    fn drop(&mut self) {
        self.order.state.lock().spoiled |= !self.finished;
        self.order.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_lands_in_order_whatever_finishes_first() {
        let (order, landed) = (InOrder::default(), Mutex::new(Vec::new()));
        let land = |item| {
            landed.lock().push(item);
            Ok(())
        };
        for number in [2, 1, 0, 3] {
            let mut slot = order.slot(number);
            slot.push(number, 1, land).unwrap();
            slot.finish(land).unwrap();
        }
        assert_eq!(*landed.lock(), [0, 1, 2, 3]);
    }

    #[test]
    fn a_dropped_part_cancels_those_behind_it() {
        let order = InOrder::<()>::default();
        drop(order.slot(0));
        assert_eq!(order.slot(1).wait_turn().unwrap_err().kind, crate::ErrorKind::Cancelled);
    }
}
