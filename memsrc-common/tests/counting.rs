//! Buckets, classes and tags lose nothing that a report needs.

use memsrc_common::{
    Level, Op,
    data_src::{DataSrc, Producer},
    latency::Bucket,
    sample::{Class, Sample},
    tables::Tag,
};
use proptest::{prelude::*, test_runner::RngSeed};

#[test]
fn every_latency_is_in_its_bucket_and_near_its_typical_value() {
    for cycles in 0..1 << 21 {
        let bucket = Bucket::of(cycles);
        let cycles = u64::from(cycles);
        assert!(bucket.cycles().contains(&cycles), "{cycles}");
        assert!(bucket.typical().abs_diff(cycles) * 8 <= cycles, "{cycles}");
    }
    assert!(Bucket::of(u32::MAX).cycles().contains(&u32::MAX.into()));
}

#[test]
fn every_class_survives_its_tag() {
    for index in 0..Class::COUNT {
        let class = Class::from_index(index).unwrap();
        assert_eq!(class.index(), index);
        for row in [0, Tag::NO_ROW] {
            assert_eq!(Tag::new(row, index).parts(), Some((row, class)));
        }
    }
    assert_eq!(Class::from_index(Class::COUNT), None);
    assert_eq!(Tag::FREE.parts(), None);
}

#[test]
fn only_loads_that_missed_l1_wait() {
    let wait = |op, word| {
        let sample = Sample::decode(op, DataSrc(word), Producer::Other, 10, 7);
        sample.class().wait(&sample.amounts().counters())
    };
    assert_eq!(wait(Op::Load, 0x6810_0442), 70);
    assert_eq!(wait(Op::Load, 0x6810_0142), 0);
    assert_eq!(wait(Op::Load, 0x508_0022), 0);
    assert_eq!(wait(Op::Store, 0x6810_0442), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn squared_periods_neither_overflow_nor_drift(bits in 0..41_u32, fill: u64) {
        let period = 1 << bits | fill & ((1 << bits) - 1);
        let sample = Sample::fault(Level::Dram, period);
        let squares = sample.class().period_squares(&sample.amounts().counters());
        prop_assert!((squares / (period as f64).powi(2) - 1.0).abs() < 0.002);
    }
}
