//! The data that engines move, which the host and the GPU can each compute from an index.
//!
//! A "word sum" is the checksum of a test that only reads: the wrapping sum of its 32-bit words.

/// A whole number from 1 to 2^20, so that sums and stencils of them are exact in f32.
/// Mirrors `pattern` in cuda/kernels/common.cuh.
#[inline]
fn pattern(seed: u32, index: u64) -> u32 {
    let hash = (index as u32)
        .wrapping_mul(0x9E37_79B1)
        .wrapping_add(((index >> 32) as u32).wrapping_mul(0x7FEB_352D))
        .wrapping_add(seed.wrapping_mul(0x846C_A68B));
    ((hash ^ (hash >> 15)).wrapping_mul(0x85EB_CA77) >> 12) + 1
}

/// What an array should hold: a constant plus weighted patterns. Inputs are filled from one, and
/// outputs are checked against one, so a check shares no code with the kernel under test.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Recipe {
    constant: f32,
    count: u32,
    terms: [PatternTerm; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct PatternTerm {
    seed: u32,
    shift: u32,
    weight: f32,
}

impl Recipe {
    pub fn constant(constant: f32) -> Self {
        Self { constant, ..Self::default() }
    }

    pub fn of(seed: u32) -> Self {
        Self::default().plus(1.0, seed, 0)
    }

    /// Adds `weight` times the element `shift` places on in the pattern `seed`. At most 16 times.
    pub fn plus(mut self, weight: f32, seed: u32, shift: u32) -> Self {
        self.terms[self.count as usize] = PatternTerm { seed, shift, weight };
        self.count += 1;
        self
    }

    #[inline]
    pub fn value(&self, index: u64) -> f32 {
        self.terms[..self.count as usize].iter().fold(self.constant, |sum, term| {
            sum + term.weight * pattern(term.seed, index + u64::from(term.shift)) as f32
        })
    }
}

/// The wrong elements that a check found.
#[derive(Clone, Debug, PartialEq)]
pub struct WrongElements {
    pub count: u64,
    pub first: u64,
    pub expected: String,
    pub found: String,
}

/// What a check of a whole array gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArrayCheck {
    pub wrong: Option<WrongElements>,
    /// The wrapping sum of the 32-bit words that the array should hold.
    pub word_sum: u32,
}

impl ArrayCheck {
    /// Joins the checks of two parts of an array, the earlier part first.
    pub fn then(self, later: Self) -> Self {
        let wrong = match (self.wrong, later.wrong) {
            (Some(first), Some(more)) => {
                Some(WrongElements { count: first.count + more.count, ..first })
            }
            (first, more) => first.or(more),
        };
        Self { wrong, word_sum: self.word_sum.wrapping_add(later.word_sum) }
    }
}

/// A floating-point element.
///
/// # Safety
/// Every bit pattern is a valid value, and there is no padding.
pub unsafe trait FloatElement:
    Copy
    + Send
    + Sync
    + PartialEq
    + std::fmt::Display
    + From<f32>
    + 'static
    + std::ops::Add<Output = Self>
    + std::ops::Mul<Output = Self>
{
    fn word_sum(self) -> u32;
}

// SAFETY: a primitive float.
unsafe impl FloatElement for f32 {
    #[inline(always)]
    fn word_sum(self) -> u32 {
        self.to_bits()
    }
}

// SAFETY: a primitive float.
unsafe impl FloatElement for f64 {
    #[inline(always)]
    fn word_sum(self) -> u32 {
        (self.to_bits() as u32).wrapping_add((self.to_bits() >> 32) as u32)
    }
}

/// Fills the part of an array that begins at element `first`.
pub fn fill<T: FloatElement>(part: &mut [T], first: u64, recipe: &Recipe) {
    for (element, index) in part.iter_mut().zip(first..) {
        *element = recipe.value(index).into();
    }
}

/// Checks the part of an array that begins at element `first`.
pub fn check<T: FloatElement>(part: &[T], first: u64, recipe: &Recipe) -> ArrayCheck {
    let mut checked = ArrayCheck::default();
    for (found, index) in part.iter().zip(first..) {
        let expected = T::from(recipe.value(index));
        checked.word_sum = checked.word_sum.wrapping_add(expected.word_sum());
        if *found != expected {
            let (expected, found) = (|| expected.to_string(), || found.to_string());
            let new =
                || WrongElements { count: 0, first: index, expected: expected(), found: found() };
            checked.wrong.get_or_insert_with(new).count += 1;
        }
    }
    checked
}

/// A byte of a message. It is never zero, so untouched memory is always wrong.
#[inline]
fn byte(seed: u32, index: u64) -> u8 {
    (pattern(seed, index) % 255 + 1) as u8
}

pub fn fill_bytes(message: &mut [u8], seed: u32) {
    for (element, index) in message.iter_mut().zip(0..) {
        *element = byte(seed, index);
    }
}

pub fn check_bytes(message: &[u8], seed: u32) -> Option<WrongElements> {
    let mut wrong = message.iter().zip(0..).filter(|(found, at)| **found != byte(seed, *at));
    let (found, first) = wrong.next()?;
    let (expected, found) = (format!("{:#04x}", byte(seed, first)), format!("{found:#04x}"));
    Some(WrongElements { count: 1 + wrong.count() as u64, first, expected, found })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_changed_byte_of_a_message_is_found(seed in 0u32..256, length in 1usize..999, at: usize, flip in 1u8..) {
            let mut message = vec![0; length];
            prop_assert_eq!(check_bytes(&message, seed).unwrap().count, length as u64);
            fill_bytes(&mut message, seed);
            prop_assert_eq!(check_bytes(&message, seed), None);
            message[at % length] ^= flip;
            let wrong = check_bytes(&message, seed).unwrap();
            prop_assert_eq!((wrong.count, wrong.first), (1, (at % length) as u64));
        }
    }

    #[test]
    fn a_check_names_the_first_wrong_element_and_counts_them() {
        let (mut array, recipe) = (vec![0f64; 100], Recipe::of(7));
        fill(&mut array, 1 << 33, &recipe);
        assert_eq!(check(&array, 1 << 33, &recipe).wrong, None);
        assert!(
            check(&array, 0, &recipe).wrong.unwrap().count > 90,
            "the high bits of an index count"
        );
        (array[40], array[60]) = (f64::NAN, 0.0);
        let wrong = check(&array, 1 << 33, &recipe).wrong.unwrap();
        assert_eq!((wrong.count, wrong.first, wrong.found.as_str()), (2, (1 << 33) + 40, "NaN"));
    }
}
