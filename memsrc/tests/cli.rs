//! The command line, as far as it needs no privilege.

mod common;

use common::memsrc;

#[test]
fn help() {
    let pages = [
        &["-h"][..],
        &["top", "-h"],
        &["lines", "-h"],
        &["report", "-h"],
        &["diff", "-h"],
        &["serve", "-h"],
        &["decode", "-h"],
        &["doctor", "-h"],
    ];
    insta::assert_snapshot!(pages.map(|arguments| memsrc(arguments, b"").1).join("\n\n"));
}

#[test]
fn decode_shows_every_field() {
    let formats = ["table", "json"]
        .map(|format| memsrc(&["decode", "--format", format, "0x83649808042"], b"").1);
    insta::assert_snapshot!(formats.join("\n"));
}

#[test]
fn decode_reads_standard_input_as_people_save_it() {
    let clean = memsrc(&["decode", "--format", "json", "0x1a29081042", "0x24"], b"");
    assert_eq!(clean.1.lines().count(), 2);
    assert_eq!(
        memsrc(
            &["decode", "--format", "JSON"],
            b"\xef\xbb\xbf 1A29081042 |OP LOAD|LVL RAM hit\r\n\r\n0X24"
        ),
        clean
    );
}

#[test]
fn decode_names_a_bad_word_and_keeps_the_rest() {
    let (status, output, message) =
        memsrc(&["decode", "--format", "json", "24", "\x1bzz", "0"], b"");
    assert_eq!((status, output.lines().count()), (2, 2));
    assert!(message.contains(r"`\x1bzz` is not a data_src word"), "{message}");
}

#[test]
fn wrong_usage_is_status_2() {
    for options in [
        "-d soon",
        "-C 3-1",
        "-U -K",
        "-F 0",
        "-F 1 -c 1",
        "--by colour",
        "--ldlat 2",
        "-p 1 -- true",
    ] {
        let arguments: Vec<_> = std::iter::once("top").chain(options.split(' ')).collect();
        assert_eq!(memsrc(&arguments, b"").0, 2, "{options}");
    }
}
