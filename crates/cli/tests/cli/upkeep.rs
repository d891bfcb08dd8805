//! `status --check`, `rotate`, `reboot`, `patch` and `restore --s3`.

use crate::Folder;

#[test]
fn a_cron_job_is_told_of_trouble_and_each_chore_asks_first() {
    let folder = Folder::small("hetzner", "k3s");
    folder.ok("apply --sandbox --yes");
    folder.ok("status --sandbox --check");

    for command in [
        "rotate tokens",
        "rotate certificates",
        "reboot",
        "patch worker",
    ] {
        folder.fails(&format!("{command} --sandbox"), 1, "--yes");
    }
    folder.fails("rotate everything --sandbox", 2, "service-accounts");
    folder.fails("reboot wroker --sandbox --yes", 1, "code: unknown-target");
    folder.fails("restore --s3 --sandbox --yes", 1, "code: no-backups");
    let rotated = folder.json("rotate ssh --sandbox --yes");
    assert!(folder.path(rotated["snapshot"].as_str().unwrap()).is_file());
    let rebooted = folder.json("reboot worker --sandbox --yes");
    assert_eq!(rebooted["changes"][0]["name"], "demo-worker-01");
    folder.ok("status --sandbox --check");

    folder.ok("sandbox remove machine demo-worker-01");
    folder.ok("status --sandbox");
    folder.fails("status --sandbox --check", 3, "demo-worker-01");
}
