#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    (keelwright_input_tests::IMPORTS.read)(bytes);
});
