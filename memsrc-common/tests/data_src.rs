//! The decoder against known words, and against what must hold for any word.

use memsrc_common::{
    Level, Op, Snoop, Tlb,
    data_src::{DataSrc, FIELDS, Producer},
};
use proptest::{prelude::*, test_runner::RngSeed};

const NOT_AVAILABLE: [u64; 3] = [0, 0x508_0021, 0x1e_0508_0021];

/// Builds a load from labelled fields, so that the cases below read like the kernel's tables.
fn load(fields: &[(&str, u64)]) -> DataSrc {
    let shift = |name| FIELDS.iter().find(|field| field.name == name).unwrap().shift;
    DataSrc(fields.iter().fold(2, |word, &(name, value)| word | value << shift(name)))
}

#[test]
fn every_word_of_the_table() {
    let rows: Vec<_> = include_str!("data-src-words.tsv").lines().skip(2).collect();
    assert!(rows.len() > 50);
    for row in rows {
        let cells: Vec<_> = row.split('\t').collect();
        let word = DataSrc(u64::from_str_radix(&cells[0][2..], 16).unwrap());
        let decoded = [
            word.op().map_or("none", Op::name),
            word.level(Producer::Other).name(),
            word.snoop().name(),
            word.tlb().name(),
            &word.locked().to_string(),
        ];
        assert_eq!(decoded, cells[1..6], "{row}");
    }
}

#[test]
fn three_spellings_of_not_available() {
    for word in NOT_AVAILABLE.map(DataSrc) {
        assert_eq!((word.op(), word.snoop(), word.tlb()), (None, Snoop::Unknown, Tlb::Unknown));
        assert_eq!(word.level(Producer::Other), Level::Unknown);
        assert_eq!(word.level(Producer::Ibs), Level::Unknown);
    }
}

#[test]
fn haswell_stores_in_each_encoding() {
    let hits = [0x104, 0x144, 0x508_0144, 0x1e_0508_0144];
    let misses = [0x24, 0x184, 0x508_0184, 0x1e_0508_0184];
    let silent = [0x508_0024, 0x1e_0508_0024];
    for (words, level) in
        [(&hits[..], Level::L1), (&misses, Level::L1Miss), (&silent, Level::Unknown)]
    {
        for &word in words {
            assert_eq!(DataSrc(word).op(), Some(Op::Store));
            assert_eq!(DataSrc(word).level(Producer::Other), level, "{word:#x}");
        }
    }
}

#[test]
fn levels_by_flags_number_and_distance() {
    const HIT: u64 = 2;
    const MISS: u64 = 4;
    let remote = ("remote", 1);
    let cases: &[(&[(&str, u64)], Level)] = &[
        (&[("lvl", HIT), ("lvl_num", 6)], Level::L4),
        (&[("lvl", HIT), ("lvl_num", 4), remote], Level::RemoteCache),
        (&[("lvl", HIT), ("lvl_num", 11)], Level::L3),
        (&[("lvl", HIT), ("lvl_num", 14), remote], Level::Pmem),
        (&[("lvl_num", 9), remote, ("hops", 2)], Level::Cxl),
        (&[("lvl", 0x1000), ("lvl_num", 10), remote, ("hops", 2)], Level::Io),
        (&[("lvl", HIT | 0x200), ("lvl_num", 13), remote, ("hops", 4)], Level::RemoteDram),
        (&[("lvl", HIT | 0x200)], Level::RemoteDram),
        (&[("lvl", HIT), ("lvl_num", 13), remote, ("hops", 1)], Level::Dram),
        (&[("lvl", HIT), ("lvl_num", 13), ("hops", 3)], Level::RemoteDram),
        (&[("lvl", HIT | 0x40), ("lvl_num", 3), remote, ("hops", 1)], Level::PeerCache),
        (&[("lvl", HIT | 0x20), remote, ("hops", 1)], Level::PeerCache),
        (&[("lvl", HIT | 0x400), ("lvl_num", 11), remote, ("hops", 3)], Level::RemoteCache),
        (&[("lvl", HIT | 0x400), ("lvl_num", 11)], Level::RemoteCache),
        (&[("lvl", HIT | 0x800)], Level::RemoteCache),
        (&[("lvl", HIT | 0x2000), ("lvl_num", 15)], Level::Uncached),
        (&[("lvl", MISS | 0x20), ("lvl_num", 2)], Level::L1Miss),
        (&[("lvl", MISS | 0x40), ("lvl_num", 3), ("snoop", 0x10)], Level::L3Miss),
        (&[("lvl", MISS | 0x40 | 0x400)], Level::L3Miss),
        (&[("lvl", MISS)], Level::Unknown),
        (&[("lvl", HIT), remote], Level::Unknown),
    ];
    for (fields, level) in cases {
        assert_eq!(load(fields).level(Producer::Other), *level, "{fields:x?}");
    }
}

#[test]
fn ibs_refines_two_encodings() {
    let (no_level, near_cache) = (DataSrc(0x1e_2908_0024), DataSrc(0x2908_8042));
    assert_eq!(no_level.level(Producer::Ibs), Level::L1Miss);
    assert_eq!(near_cache.level(Producer::Ibs), Level::PeerCache);
    assert_eq!(near_cache.level(Producer::Other), Level::RemoteCache);
    assert_eq!(DataSrc(0x5108_8842).level(Producer::Ibs), Level::L3);
}

#[test]
fn snoop_takes_the_first_that_applies() {
    assert_eq!(load(&[("snoop", 0x14), ("snoopx", 3)]).snoop(), Snoop::Hitm);
    assert_eq!(load(&[("snoop", 0x04), ("snoopx", 3)]).snoop(), Snoop::Peer);
    assert_eq!(load(&[("snoop", 0x04), ("snoopx", 1)]).snoop(), Snoop::Fwd);
    assert_eq!(load(&[("snoop", 0x0a)]).snoop(), Snoop::Miss);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..<_>::default() })]

    #[test]
    fn fields_cover_the_word_once(word: u64) {
        let sum: u64 = FIELDS.iter().map(|field| field.of(word) << field.shift).sum();
        prop_assert_eq!(sum, word);
    }

    #[test]
    fn a_miss_is_never_served_where_it_missed(word: u64) {
        let missed = DataSrc(word & !(1 << 6 | 0x1f << 46) | 1 << 7);
        let level = missed.level(Producer::Other);
        prop_assert!([Level::L1Miss, Level::L3Miss, Level::Unknown].contains(&level));
    }

    #[test]
    fn the_same_node_is_never_a_remote_cache(word: u64) {
        let near = DataSrc(word & !(7 << 43) | 1 << 43);
        prop_assert_ne!(near.level(Producer::Other), Level::RemoteCache);
    }

    #[test]
    fn snoop_lock_and_tlb_do_not_move_the_level(word: u64, noise: u64) {
        let unrelated = 0x3fff << 19 | 0x1f << 38 | 0x1fff << 51;
        let noisy = DataSrc(word ^ noise & unrelated);
        prop_assert_eq!(noisy.level(Producer::Other), DataSrc(word).level(Producer::Other));
    }
}

#[test]
fn a_word_that_is_made_decodes_to_what_it_was_made_of() {
    use memsrc_common::{Level, Op, Snoop, Tlb};
    for (&level, &snoop) in Level::ALL.iter().zip(Snoop::ALL.iter().cycle()) {
        let word = DataSrc::new(Op::Store, level, snoop, Tlb::Miss, true);
        let decoded =
            (word.op(), word.level(Producer::Other), word.snoop(), word.tlb(), word.locked());
        assert_eq!(decoded, (Some(Op::Store), level, snoop, Tlb::Miss, true));
    }
}
