//! The raw registers of IBS, for each generation.

use memsrc_common::{
    Level, Op,
    ibs::{Quirks, Registers},
    sample::Sharing,
};
use proptest::prelude::*;

const LOAD_PAST_L2: u64 = 1 | 1 << 7 | 1 << 20 | 300 << 32;

fn decode(zen: u8, data2: u64, data3: u64) -> (Level, bool, u32) {
    let quirks = Quirks { no_hitm: (zen == 3).into(), erratum_1293: (zen == 3).into() };
    let registers =
        Registers { capabilities: u32::from(zen >= 4) << 11, data2, data3, ..<_>::default() };
    let sample = registers.decode(quirks, 1).unwrap();
    (sample.level, sample.sharing == Sharing::Hitm, sample.latency)
}

#[test]
fn sources_differ_from_zen_4_on() {
    use Level::{Cxl, Dram, L1Miss, L3, PeerCache, RemoteCache, RemoteDram};
    for (zen, data2, level, hitm) in [
        (2, 2, L3, true),
        (2, 0x22, L3, false),
        (3, 2, L3, false),
        (4, 2, PeerCache, true),
        (5, 1, L3, true),
        (1, 1, L1Miss, false),
        (1, 4, RemoteCache, false),
        (4, 5, RemoteCache, true),
        (1, 0x43, Dram, false),
        (4, 0x13, RemoteDram, false),
        (4, 0x40, Cxl, false),
    ] {
        assert_eq!(decode(zen, data2, LOAD_PAST_L2), (level, hitm, 300), "Zen {zen}, {data2:#x}");
    }
}

#[test]
fn erratum_1293_voids_the_source_and_the_l2_bit() {
    let joined = 1 | 1 << 7 | 1 << 16;
    assert_eq!([3, 4].map(|zen| decode(zen, 3, joined).0), [Level::Lfb, Level::L2]);
    assert_eq!(
        [3, 4].map(|zen| decode(zen, 3, LOAD_PAST_L2 | 1 << 21).0),
        [Level::L1Miss, Level::Dram]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn only_loads_that_miss_have_a_latency_or_a_source(capabilities: u32, data2: u64, data3: u64) {
        let sample = Registers { capabilities, data2, data3, ..<_>::default() }.decode(Quirks::default(), 1);
        prop_assert_eq!(sample.is_some(), data3 & 3 != 0);
        if let Some(sample) = sample.filter(|sample| sample.op == Op::Store || sample.level == Level::L1) {
            prop_assert!(sample.latency == 0 && sample.sharing == Sharing::Neither);
        }
    }
}
