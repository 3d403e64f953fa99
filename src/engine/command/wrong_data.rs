//! Wrong data that a program reports in its output.

use super::parsed;
use crate::catalog::command::Command;
use crate::engine::Result;
use crate::model::{Mismatch, names};

/// Searches the whole output of a program that has ended.
pub fn in_all(command: &Command, output: &[u8]) -> Result<Option<Mismatch>> {
    Ok(by_pattern(command, output)?.or_else(|| in_rows(command, output)))
}

/// Searches the output of a program that may print more, so its last line may be unfinished.
pub fn so_far(command: &Command, output: &[u8]) -> Option<Mismatch> {
    let is_certain = command.wrong_data.as_ref().is_some_and(|pattern| {
        // `errors: $` must not match "errors: " while the "0" is on its way, so a match counts
        // only if it survives more text.
        let longer = [output, b"0"].concat();
        let end = pattern.compile().ok().and_then(|regex| regex.shortest_match(&longer));
        end.is_some_and(|end| end <= output.len())
    });
    if is_certain {
        return by_pattern(command, output).ok()?;
    }
    let last_line_end = output.iter().rposition(|byte| *byte == b'\n')?;
    in_rows(command, &output[..=last_line_end])
}

fn by_pattern(command: &Command, output: &[u8]) -> Result<Option<Mismatch>> {
    let Some(pattern) = &command.wrong_data else { return Ok(None) };
    Ok(pattern.compile()?.find(output).map(|found| Mismatch {
        place: "the program's own check".into(),
        count: 1,
        index: None,
        expected: "no match of `wrong_data`".into(),
        found: names::clip(&String::from_utf8_lossy(found.as_bytes()), 200),
    }))
}

fn in_rows(command: &Command, output: &[u8]) -> Option<Mismatch> {
    let rows = parsed::rows(command, command.parse?, output).ok()?;
    rows.into_iter().find_map(|row| row.reading.mismatch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{command::ENGINE, testing::params};

    fn is_found(pattern: &str, output: &str) -> bool {
        let mut params = params(&ENGINE, &["command=true"]);
        params.set("wrong_data", pattern);
        so_far(&Command::read(&params).unwrap(), output.as_bytes()).is_some()
    }

    #[test]
    fn an_unfinished_line_counts_only_if_its_rest_cannot_undo_the_match() {
        assert!(is_found("checksum error.*", "ok\nchecksum error"));
        assert!(is_found("^errors: $", "errors: \n"));
        assert!(!is_found("^errors: $", "errors: "));
        assert!(!is_found("errors: .", "errors: "));
    }
}
