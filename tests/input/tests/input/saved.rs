//! Patches and every import, as people save them. The model's own tests do the cluster file.

use std::fs;

use keelwright_import::{Format, Options, import};
use keelwright_input_tests::{IMPORT_SAMPLES, import_sample, patch_problems};

fn encodings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.clone().into(),
        text.trim_end().into(),
    ]
}

/// Every file that the import gives, or its mistakes.
fn imported(format: Format, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let folder = tempfile::Builder::new()
        .prefix("with space")
        .tempdir()
        .unwrap();
    let [variables, _, _, _] = encodings("TALOS: v1.12.6\nMTU: 9000\nVPN_KEY: a-secret\n");
    let [patch, _, _, _] = encodings("machine: {time: {disabled: true}}\n");
    for (name, bytes) in [
        ("my file", bytes.as_ref()),
        ("talenv.yaml", &variables),
        ("all.yaml", &patch),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    match import(format, &folder.path().join("my file"), &Options::default()) {
        Ok(imported) => Ok(imported.files.into_iter().map(|file| file.text).collect()),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn every_import_reads_alike_in_every_encoding() {
    for (format, name) in IMPORT_SAMPLES {
        let text = import_sample(name);
        let clean = imported(format, &text).unwrap();
        for bytes in encodings(&text) {
            assert_eq!(imported(format, bytes).unwrap(), clean, "{format}");
        }
    }
}

#[test]
fn every_import_reads_other_spellings_alike() {
    let edits: [&[(&str, &str)]; 4] = [
        &[
            ("-v1.34.3", "-1.34.3"),
            ("controlPlane: true", "controlPlane: 'true'"),
        ],
        &[
            ("v1.29.1", "1.29.1"),
            ("count: 3", "count: '3'"),
            ("value: no", "value: 'no'"),
        ],
        &[
            ("count = 2", "count = \"2\""),
            ("index = 7", "index = \"7\""),
            ("  name", "\tname"),
        ],
        &[("\"1.12.6", "\"v1.12.6"), ("size = 500", "size = \"500\"")],
    ];
    for ((format, name), edits) in IMPORT_SAMPLES.into_iter().zip(edits) {
        let text = import_sample(name);
        for (from, to) in edits {
            assert!(text.contains(from), "{from}");
            assert_eq!(
                imported(format, text.replace(from, to)),
                Ok(imported(format, &text).unwrap()),
                "{to}"
            );
        }
    }
}

#[test]
fn every_import_names_what_came_along_with_pasting() {
    for (format, name) in IMPORT_SAMPLES {
        let text = import_sample(name);
        let mut slips = vec![
            (format!("```\n{text}```\n"), "code fence"),
            (text.replacen("\n  ", "\n\u{a0}\u{a0}", 1), "no-break space"),
        ];
        if name.ends_with(".yaml") {
            slips.push((text.replacen("\n  ", "\n\t", 1), "tab"));
        }
        for (text, cause) in slips {
            let error = imported(format, text).unwrap_err();
            assert!(error.contains(cause), "{format}: {error}");
        }
    }
}

#[test]
fn a_patch_is_read_in_every_encoding() {
    for bytes in encodings("machine:\n  tiem: {}\n") {
        assert!(
            patch_problems(&bytes)[0]
                .cause
                .contains("no key `machine.tiem`")
        );
    }
}
