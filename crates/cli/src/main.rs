//! The `keelwright` command.

fn main() {}
