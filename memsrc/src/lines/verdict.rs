//! Tells false sharing from true, by where the other threads write.

use std::collections::BTreeMap;

use crate::{
    number::{count, count_of},
    profile::{Uses, Verdict},
};

const FEWEST_CONTENDED: u64 = 10;
const FEWEST_WRITES: u64 = 5;

/// `uses` are by offset and thread. Returns the verdict with its evidence.
pub fn judge(uses: &BTreeMap<(u8, u32), Uses>) -> (Verdict, String) {
    let (mut total, mut by_offset, mut by_thread) =
        (Uses::default(), BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    for (&(offset, thread), &uses) in uses {
        total += uses;
        *by_offset.entry(offset).or_default() += uses.writes;
        *by_thread.entry(thread).or_default() += uses.writes;
    }
    // Each contended access is put down to what the other threads wrote.
    let (mut same_bytes, mut other_bytes) = (0, 0);
    for (&(offset, thread), own) in uses {
        let (here, anywhere) = (by_offset[&offset] - own.writes, total.writes - by_thread[&thread]);
        if anywhere > 0 {
            let share = here as f64 / anywhere as f64;
            // Padding spares it the other writes, but hardly helps if many remain.
            *(if share >= 0.25 { &mut same_bytes } else { &mut other_bytes }) += own.contended();
        }
    }

    let (contended, writes) = (total.contended(), count_of(total.writes, "write"));
    let of_all = |part| format!("{} of {}", count(part), count_of(contended, "contended sample"));
    if contended < FEWEST_CONTENDED {
        (
            Verdict::Unknown,
            format!("only {}; sample for longer", count_of(contended, "contended sample")),
        )
    } else if total.writes < FEWEST_WRITES {
        (
            Verdict::Unknown,
            format!(
                "{} sampled, too few to say who writes where",
                if total.writes == 0 { "no stores".into() } else { format!("only {writes}") }
            ),
        )
    } else if 2 * (same_bytes + other_bytes) < contended {
        (
            Verdict::Unknown,
            format!(
                "for {}, no other thread was seen to write the line",
                of_all(contended - same_bytes - other_bytes)
            ),
        )
    } else if other_bytes > same_bytes {
        (
            Verdict::FalseSharing,
            format!(
                "for {}, the other threads write other bytes ({writes} seen); put the fields on separate lines",
                of_all(other_bytes)
            ),
        )
    } else {
        let locked = if total.locked > 0 {
            format!(", {} locked", count(total.locked))
        } else {
            String::new()
        };
        (
            Verdict::TrueSharing,
            format!(
                "for {}, other threads write the same bytes ({writes} seen{locked}); padding will not help",
                of_all(same_bytes)
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each use is an offset, a thread, its HITM and its writes.
    fn verdict(uses: &[(u8, u32, u64, u64)]) -> Verdict {
        let uses = uses.iter().map(|&(offset, thread, hitm, writes)| {
            ((offset, thread), Uses { writes, hitm, ..Uses::default() })
        });
        judge(&uses.collect()).0
    }

    #[test]
    fn it_goes_by_what_the_other_threads_write() {
        assert_eq!(verdict(&[(0, 1, 50, 50), (8, 2, 50, 50)]), Verdict::FalseSharing);
        assert_eq!(verdict(&[(0, 1, 50, 50), (0, 2, 50, 50)]), Verdict::TrueSharing);
        assert_eq!(verdict(&[(0, 1, 0, 50), (0, 2, 50, 0)]), Verdict::TrueSharing);
        // Readers of a field suffer more than the writers that share the one beside it.
        assert_eq!(
            verdict(&[(0, 1, 10, 50), (0, 2, 10, 50), (24, 3, 500, 0)]),
            Verdict::FalseSharing
        );
        // One thread set the other's counter up.
        assert_eq!(
            verdict(&[(0, 1, 50, 500), (8, 1, 0, 1), (8, 2, 60, 500)]),
            Verdict::FalseSharing
        );
    }

    #[test]
    fn too_little_evidence_is_unknown() {
        assert_eq!(verdict(&[(0, 1, 500, 0), (8, 2, 500, 0)]), Verdict::Unknown);
        assert_eq!(verdict(&[(0, 1, 2, 50), (8, 2, 2, 50)]), Verdict::Unknown);
        assert_eq!(verdict(&[(0, 1, 500, 500), (8, 1, 500, 500)]), Verdict::Unknown);
    }
}
