//! A rank's output, of which only the start and the end are kept.

use std::collections::VecDeque;

/// The bytes kept from each end of a rank's output.
const KEPT_BYTES: usize = 512 << 10;
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 4000;

#[derive(Clone, Default)]
pub struct BoundedLog {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl BoundedLog {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess;
    }

    /// Empties the log, and gives its text.
    pub fn take(&mut self) -> String {
        let Self { mut head, tail, left_out } = std::mem::take(self);
        if left_out > 0 {
            head.extend(omission(left_out).bytes());
        }
        head.extend(tail);
        String::from_utf8_lossy(&head).into_owned()
    }
}

fn omission(bytes: usize) -> String {
    format!("\n[benchplan left out {bytes} bytes]\n")
}

/// `log` without its middle, if it is longer than `max_bytes`.
pub fn shorten(log: String, max_bytes: usize) -> String {
    if log.len() <= max_bytes {
        return log;
    }
    let head = log.floor_char_boundary(max_bytes / 2);
    let tail = log.ceil_char_boundary(log.len() - max_bytes / 2);
    [&log[..head], &omission(tail - head), &log[tail..]].concat()
}

/// The end of a log, short enough for a report.
pub fn last_lines(log: &str) -> String {
    let log = log.trim_end();
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(TAIL_BYTES))..];
    let start = end.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(at, _)| at + 1);
    end[start..].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_both_ends() {
        let mut log = BoundedLog::default();
        (0..300_000).for_each(|line| log.push(format!("é line {line}\n").as_bytes()));
        let text = log.take();
        assert!(
            text.starts_with("é line 0\n")
                && text.contains("left out")
                && text.len() < 2 * KEPT_BYTES + 100
        );
        let last = last_lines(&text);
        assert!(last.starts_with("é line 299980\n") && last.ends_with("line 299999"));
        assert_eq!(log.take(), "");
    }
}
