//! Keeps the accounts on disk.
//!
//! Each change appends one line, with the accounts' plain fields and the rows of their tables that
//! it touched. Opening folds those lines into one document. A kill in between does no harm, since
//! folding them in twice gives the same.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde_json::{Map, Value};

use crate::accounts::Accounts;
use crate::json::Document;
use crate::store;
use crate::table::{self, Revision};

type Fields = Map<String, Value>;
/// By account: its plain fields, then its tables' changes.
type Line = (Fields, Vec<(String, Vec<(String, Fields)>)>);

pub(crate) struct AccountStore {
    file: File,
    stored: Revision,
}

impl AccountStore {
    pub(crate) fn open(document: &Path, lines: &Path) -> io::Result<(Self, Accounts)> {
        let mut whole = Value::Object(store::load(document)?);
        store::read_lines(lines, |line| fold(&mut whole, line))?;
        store::save(document, &whole)?;
        let accounts = serde_json::from_value(whole)?;
        let mut options = File::options();
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(lines)?;
        let stored = table::present();
        Ok((Self { file, stored }, accounts))
    }

    pub(crate) fn commit(&mut self, accounts: &Accounts) -> io::Result<()> {
        let mut line = serde_json::to_vec(&(accounts, accounts.changes(self.stored)))?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        self.stored = table::present();
        Ok(())
    }
}

fn fold(whole: &mut Value, (accounts, changes): Line) {
    for (account, fields) in accounts {
        if let Value::Object(fields) = fields {
            for (name, field) in fields {
                whole.slot(&account).set(&name, field);
            }
        }
    }
    for (account, tables) in changes {
        for (name, changes) in tables {
            let rows = whole.slot(&account);
            rows.set_default(&name, Fields::new());
            table::key_rows(rows.slot(&name));
            if let Value::Object(rows) = rows.slot(&name) {
                for (key, row) in changes {
                    match row {
                        Value::Null => rows.swap_remove(&key),
                        row => rows.insert(key, row),
                    };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lines_fold_into_the_document_however_often_and_a_torn_one_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let (document, lines) = (folder.path().join("whole"), folder.path().join("lines"));
        let volume = |name| json!({"volid": name});
        let before = json!({"proxmox": {"uids_used": 2, "volumes": [volume("a"), volume("b")]}});
        store::save(&document, &before).unwrap();
        let changes = json!([["proxmox", [["volumes", {"0": null, "2": volume("c")}]]]]);
        let line = json!([{"proxmox": {"uids_used": 3}}, changes]);
        for _ in 0..2 {
            std::fs::write(&lines, format!("{line}\n[{{\"proxmox\": {{\"uids_")).unwrap();
            let (_, accounts) = AccountStore::open(&document, &lines).unwrap();
            let names = Vec::from_iter(accounts.resources().into_iter().map(|it| it.name));
            assert_eq!(names, ["b", "c"]);
            assert_eq!(json!(accounts)["proxmox"]["uids_used"], 3);
        }
    }
}
