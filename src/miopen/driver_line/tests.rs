use super::*;
use proptest::prelude::*;

fn read(line: &str) -> DriverLines {
    let mut lines = DriverLines::default();
    for (text, number) in line.lines().zip(1..) {
        lines.add(&Line { text: text.as_bytes(), number, is_ended: true }, &"list".into());
    }
    lines.finish();
    lines
}

fn only(line: &str) -> Convolution {
    let lines = read(line);
    assert_eq!((lines.convolutions.len(), lines.left_out()), (1, Vec::new()), "{line}");
    lines.convolutions.into_keys().next().unwrap()
}

#[test]
fn each_option_reaches_its_own_field() {
    let line = "convbfp16 -n 2 -c 6 --in_d 11 -H 12 -W 13 -k 9 --fil_d 3 -y 4 -x 5 --pad_d 0 -p 1 -q 2 -# 1 -u 2 \
            -v 3 --dilation_d 3 -l 2 -j 1 -Y 1 --spatial_dim 3 --fil_layout NDHWC -m trans -g 3 -F 6 -t 1 -S 85 -s 1 -& 4 -M 1 -~ 0 -N 0";
    let wanted = Convolution {
        data_type: DataType::BFloat16,
        batch: 2,
        in_channels: 6,
        out_channels: 9,
        groups: 3,
        input: vec![11, 12, 13],
        filter: vec![3, 4, 5],
        pads: vec![0, 1, 2],
        strides: vec![1, 2, 3],
        dilations: vec![3, 2, 1],
        output_pads: vec![0, 1, 0],
        is_channels_last: [false, true, false],
        is_transposed: true,
        has_bias: false,
        passes: [false, true, true],
        solution: Some(Solution::Id(85)),
        search: Search::Exhaustive,
        tuning_policy: 4,
        math_type: 1,
    };
    assert_eq!(only(line), wanted);
    assert_eq!(only("conv -H 224 -W 9 -y 7 -x 5 -u 2 -v 2 -z same").pads, [2, 2]);
    assert_eq!(only("conv -S ConvDirectNaiveConvFwd").solution, Some(Solution::Named));
}

#[test]
fn a_line_is_whole_however_it_was_posted() {
    let wanted = only("convfp16 -n 2 -m trans -I NHWC -# 2 -& 3 -c 8");
    for line in [
        r#"MIOpenDriver.exe convfp16 -n 2 -m "trans" -I 'NHWC' '-#' 2 -\& 3 -c 8"#,
        r#"run(["./MIOpenDriver", "convfp16", "-n", "2", "-m", "trans", "-I", "NHWC", "-#", "2", "-&", "3", "-c", "8"])"#,
        r#"{"cmd": "MIOpenDriver convfp16 -n 2 -m \"trans\" -I NHWC -# 2 -& 3 -c 8\n", "ms": 3}"#,
        "MIOpenDriver convfp16 -n 2, -m trans, -I NHWC, -# 2, -& 3, -c 8 fails here",
        "$DRIVER convfp16 --batchsize=2 --mode=“trans” —in_layout NHWC -# 2 -& 3 >log 2>&1 –c 8 &",
        "['MIOpenDriver', 'convfp16', '-n', '2',  # shape\n # more\n '-m', 'trans', '-I', 'NHWC', '-#', '2', '-&', '3', '-c', '8']",
        "srun -k 1 MIOpenDriver convfp16 -n 2 -m trans<br>-I NHWC&nbsp;-# 2 -& 3 -c 8 | tail -n 5",
        "| 3 | convfp16 -n 2 -m trans -I NHWC -# 2 -& 3 -c 8 | 0.3 |",
        "MIOpenDriver convfp16 -n 2 \\\n  -m trans ^\n\n-I\nNHWC -# 2\n-& 3 -c 8 -t 1,0.3 \\",
    ] {
        assert_eq!(only(line), wanted, "{line}");
    }
}

#[test]
fn an_unknown_option_or_a_trailing_variable_is_named_and_skipped() {
    for (words, said) in [("--new 2", "(--new)"), ("--flag", "(--flag)"), ("${EXTRA}", "envsubst")]
    {
        let lines = read(&format!("MIOpenDriver conv -n 1 {words} -c 5"));
        assert!(lines.left_out().concat().contains(said), "{words}");
        assert!(lines.convolutions.into_keys().eq([only("conv -n 1 -c 5")]));
    }
}

#[test]
fn a_line_that_may_be_cut_short_is_named() {
    for (rest, said) in [
        (" | 0.3 ms |\n| -p 1 -q 1 | |", "go on with -p -q"),
        (" | -p 1 |", "go on with -p"),
        ("\n10:00:00.2Z   --pad_h 1", "go on with --pad_h"),
        (" `# pad` -p 1", "go on with -p"),
        (" ...", "(...)"),
    ] {
        let lines = read(&format!("MIOpenDriver conv -n 2 -c 4{rest}"));
        assert!(lines.left_out().concat().contains(said), "{rest}");
    }
    only("MIOpenDriver conv -n 2\none\ntwo\nthree\nping -c 1");
}

#[test]
fn a_line_that_gives_no_keys_is_named() {
    for (line, said) in [
        ("./bin/MIOpenDriver bnormfp16 -n 1", "(1 bnormfp16)"),
        ("MIOpenDriver convfp8 -n 1", "(1 convfp8)"),
        ("MIOpenDriver conv -n $BATCH", "line 1 of list (--batchsize cannot be $BATCH)"),
        ("MIOpenDriver conv -n 1 -c", "-c has no value"),
        ("MIOpenDriver conv -n 1,8 -c 3", "--batchsize cannot be 1,8"),
        ("MIOpenDriver conv -n 1 8 -c 3", "`8` stands among its options"),
        ("MIOpenDriver ${PRECISION} -n 1", "its operation is ${PRECISION}"),
        ("MIOpenDriver conv $ARGS", "it has no options"),
        ("MIOpenDriver -n 1 -c 2 -k 3 -F 1", "`-n` is not an operation"),
        ("# ./MIOpenDriver conv -n 1", "it is commented out"),
        ("MIOpenDriver conv -n 1 -c 1MIOpen(HIP): Info", "another message interrupts it"),
        ("bnormfp16 -n 1", "(1 bnormfp16)"),
        ("MIOpenDriver conv -c 3 -g 2", "does not divide"),
        ("MIOpenDriver convint8 -Z 1", "--tensor_vect is not supported"),
    ] {
        assert!(read(line).left_out()[0].contains(said), "{line}");
    }
    for line in [
        "MIOpenDriver: command not found",
        "run MIOpenDriver with these:",
        "conv1 - loss 0.3",
        "converged",
    ] {
        assert!(read(line).is_empty(), "{line}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_command_survives_every_wrapping(
        options in "( -[nckHW] [1-9][0-9]?| --(pad|fil)_[hw] [1-7]){1,6}",
        before in "(|  12 \\./bin/|\\[rank3\\]:MIOpen\\(HIP\\): Command \\[LogCmdConvolution\\] \\./bin/|\\| `|7,\")",
        after in "(| -t 1| > out| 2>&1 \\| tee| # first|` \\||\",0\\.3|;)",
    ) {
        prop_assert_eq!(only(&format!("{before}MIOpenDriver convfp16{options}{after}")), only(&format!("convfp16{options}")));
    }

    #[test]
    fn any_values_are_taken_or_named(options in "( -[nckHWyxpquvljgFSz_] (-?[0-9]{1,11}|same|)){1,8}") {
        let lines = read(&format!("conv{options}"));
        prop_assert_eq!(lines.convolutions.len() + lines.left_out().len(), 1);
    }
}
