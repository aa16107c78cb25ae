//! Seeded simulations of pairs of runs.

use memsrc_common::{
    Level, Op,
    sample::{Sample, Sharing},
};

use super::*;
use crate::{
    profile::{Sink, Source},
    views::{
        diff::Format,
        tests::{process, run},
    },
};

/// Each level with its weight and its least latency.
type Mix = [(Level, f64, f64); 5];

const MIX: Mix = [
    (Level::L1, 70.0, 4.0),
    (Level::L2, 15.0, 14.0),
    (Level::PeerCache, 2.0, 90.0),
    (Level::Dram, 12.0, 200.0),
    (Level::RemoteDram, 1.0, 400.0),
];

/// Latencies have a long tail, and periods vary sixteenfold and with the level.
fn draw(random: &mut fastrand::Rng, mix: &Mix) -> Sample {
    let mut left = random.f64() * mix.iter().map(|(_, weight, _)| weight).sum::<f64>();
    let mut levels = mix.iter().skip_while(|(_, weight, _)| {
        left -= weight;
        left > 0.0
    });
    let &(level, _, least) = levels.next().unwrap_or(&mix[0]);
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    let latency = (least / (1.0 - random.f64()).powf(0.4)) as u32;
    let period = (if level == Level::L1 { 20_000 } else { 10_000 }) << random.u8(..5);
    let sharing =
        if level == Level::PeerCache && random.bool() { Sharing::Hitm } else { Sharing::Neither };
    Sample { op: Op::Load, latency, sharing, ..Sample::fault(level, period) }
}

/// Processes that get new PIDs each time, each with about that many samples.
fn profile(
    random: &mut fastrand::Rng,
    rows: impl IntoIterator<Item = (usize, Mix)>,
) -> (Run, Profile) {
    let mut profile = Profile::default();
    for (index, (samples, mix)) in rows.into_iter().enumerate() {
        let tally = profile.tally_mut(Some(process(random.u32(..), &format!("job-{index}"))));
        for _ in 0..samples {
            let sample = draw(random, &mix);
            tally.add(sample.class(), &sample.amounts().counters());
        }
    }
    (Run { file: Some("made-up.json".into()), ..run(Source::Ibs) }, profile)
}

/// In how many of `pairs` anything is called more than noise. The second run is `longer` times as long.
fn false_alarms(pairs: u64, sizes: &[usize], longer: usize) -> usize {
    let is_flagged = |seed: &u64| {
        let random = &mut fastrand::Rng::with_seed(*seed);
        let [before, after] =
            [1, longer].map(|scale| profile(random, sizes.iter().map(|size| (size * scale, MIX))));
        let diff = Diff::new(before, after, &[Key::Pid], 0.0).unwrap();
        assert!(diff.all().all(Row::is_compared));
        diff.all().any(|row| row.verdict() != Verdict::WithinNoise)
    };
    (0..pairs).filter(is_flagged).count()
}

#[test]
fn runs_of_one_distribution_with_100_rows_are_flagged_at_most_one_time_in_twenty() {
    let sizes: Vec<_> = (1..=100).map(|rank| 30 + 2000 / rank).collect();
    let flagged = false_alarms(200, &sizes, 1);
    println!("{flagged} of 200 were flagged");
    assert!(flagged <= 10);
}

#[test]
fn so_are_short_runs_of_unequal_length() {
    let flagged = false_alarms(1000, &[60, 150], 10);
    println!("{flagged} of 1000 were flagged");
    assert!(flagged <= 50);
}

fn with(level: Level, weight: f64, latency: f64) -> Mix {
    MIX.map(|old| if old.0 == level { (level, weight, latency) } else { old })
}

fn compare(after: &[Mix], min_effect: f64) -> Diff {
    let random = &mut fastrand::Rng::with_seed(1);
    let before = profile(random, after.iter().map(|_| (20_000, MIX)).chain([(5, MIX), (900, MIX)]));
    let after = profile(random, after.iter().map(|&mix| (20_000, mix)).chain([(9, MIX)]));
    Diff::new(before, after, &[Key::Pid], min_effect).unwrap()
}

#[test]
fn real_changes_are_found_and_judged() {
    let mixes = [
        MIX,
        with(Level::Dram, 12.0, 300.0),
        with(Level::PeerCache, 0.2, 90.0),
        with(Level::L2, 10.0, 14.0),
    ];
    let mut out = Vec::new();
    Format::Table.write(&compare(&mixes, 0.05), None, 100, &mut out).unwrap();
    Format::Json.write(&compare(&mixes[1..2], 0.05), Some(0), 100, &mut out).unwrap();
    insta::assert_snapshot!(String::from_utf8(out).unwrap());
    assert_eq!(
        [0.05, 0.8].map(|min_effect| compare(&mixes[1..2], min_effect).regressions()),
        [2, 0]
    );
}

#[test]
fn other_sources_and_thresholds_are_refused() {
    let refusal = |edit: fn(&mut Run)| {
        let mut after = run(Source::Pebs);
        edit(&mut after);
        let sides = [run(Source::Pebs), after].map(|run| (run, Profile::default()));
        let [before, after] = sides;
        Diff::new(before, after, &[Key::Pid], 0.0).err().and_then(|error| error.remedy)
    };
    assert!(refusal(|run| run.sampling.source = Source::Ibs).unwrap().contains("--source"));
    assert!(refusal(|run| run.sampling.ldlat = Some(30)).unwrap().contains("--ldlat"));
    assert_eq!(refusal(|run| run.sampling.ldlat = Some(3)), None);
}
