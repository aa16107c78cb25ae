//! Numbers as people read them.

/// For what the hardware cannot report.
pub const NOT_AVAILABLE: &str = "n/a";
/// For a figure that has too few samples behind it, or none.
pub const NO_DATA: &str = "-";

/// `48,210`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `1 load` or `2 loads`.
pub fn count_of(number: u64, noun: &str) -> String {
    let plural = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{plural}", count(number))
}

/// `4K`, `2M` or `1.5G`.
pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let figure = format!("{:.1}", bytes as f64 / (1_u64 << (10 * power)) as f64);
    format!("{}{}", figure.trim_end_matches(".0"), ["B", "K", "M", "G", "T"][power as usize])
}

/// A share in percent, in at most three columns. Only none is 0, and only all is 100.
pub fn percent(share: Option<f64>) -> String {
    let Some(percent) = share.map(|share| share * 100.0) else { return NO_DATA.into() };
    match percent {
        ..=0.0 => "0".into(),
        ..0.05 => "<.1".into(),
        ..9.95 => format!("{percent:.1}"),
        99.0..100.0 => "99".into(),
        _ => format!("{percent:.0}"),
    }
}

pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

pub fn cycles(cycles: Option<f64>) -> String {
    cycles.map_or_else(|| NO_DATA.into(), |cycles| format!("{cycles:.0}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_shares_do_not_round_to_nothing() {
        let shown =
            [0.0, 0.0001, 0.001, 0.0996, 0.48, 0.9999, 1.0].map(|share| percent(Some(share)));
        assert_eq!(shown, ["0", "<.1", "0.1", "10", "48", "99", "100"]);
        assert_eq!(count(1_002_003), "1,002,003");
    }
}
