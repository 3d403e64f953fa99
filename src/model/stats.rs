//! The middle of some values. The samples of one attempt have their percentiles in `engine::stats`,
//! whose 50th is this `median`.

use std::cmp::Ordering;

/// The middle value, or the mean of the two in the middle. `None` if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[sorted.len() / 2]))
}

/// The middle item in `order`, or the first of the two in the middle.
///
/// This is for results that must not be averaged. Of two attempts, the worse one decides a limit,
/// so they are put worst first. A reference for what is healthy is taken from results put best
/// first, so that it holds even if half of them are bad.
pub fn middle_item<T>(
    items: impl IntoIterator<Item = T>,
    order: impl FnMut(&T, &T) -> Ordering,
) -> Option<T> {
    let mut sorted: Vec<T> = items.into_iter().collect();
    sorted.sort_by(order);
    let last = sorted.len().checked_sub(1)?;
    Some(sorted.swap_remove(last / 2))
}

/// An `order` for `middle_item`.
pub fn highest_first(a: &f64, b: &f64) -> Ordering {
    b.total_cmp(a)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_in_the_middle_the_median_is_the_mean_and_the_middle_item_is_the_first() {
        let values = [4.0, 1.0, 2.0, 8.0];
        assert_eq!(median(values), Some(3.0));
        assert_eq!(middle_item(values, f64::total_cmp), Some(2.0));
        assert_eq!(middle_item(values, highest_first), Some(4.0));
        assert_eq!(median([5.0, 1.0, 9.0]), middle_item([5.0, 1.0, 9.0], highest_first));
        assert_eq!((median([]), middle_item([], highest_first)), (None, None));
    }
}
