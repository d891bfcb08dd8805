//! Trusted Launch and disk encryption sets.

use keelwright_providers::{Goal, Image, check};
use serde_json::json;

use crate::azure::SMALL;
use crate::azure_sharing::{get, set};
use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial};

const MACHINE: &str = "Compute/virtualMachines/prod-main-01";
const REPLACED: [&str; 1] = ["replace machine prod-main-01"];
const SET: &str = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/keys/providers/Microsoft.Compute/diskEncryptionSets/ours";

fn with(settings: &str) -> String {
    SMALL.replace("D2s_v5}", &format!("D2s_v5, {settings}}}"))
}

#[tokio::test]
async fn trusted_launch_comes_and_goes_with_a_new_machine_and_that_of_others_stays() {
    let mut trial = Trial::running(SMALL).await;
    trial.edit(&with("trustedLaunch: true"));
    assert_eq!(trial.reach(Goal::APPLY).await, REPLACED);
    let profile = get(&trial, MACHINE).await["properties"]["securityProfile"].take();
    assert_eq!(
        profile["uefiSettings"],
        json!({"secureBootEnabled": true, "vTpmEnabled": true})
    );
    trial.edit(SMALL);
    assert_eq!(trial.reach(Goal::APPLY).await, REPLACED);

    set(&trial, MACHINE, "/properties/securityProfile", profile).await;
    assert_eq!(trial.reach(Goal::APPLY).await, [""; 0]);
}

#[tokio::test]
async fn trusted_launch_is_refused_for_a_size_or_an_image_that_cannot_have_it() {
    let image = |name: &str| with(&format!("trustedLaunch: true, image: '{name}'"));
    let gallery = |name: &str| {
        image(&format!(
            "/CommunityGalleries/theirs/Images/{name}/Versions/latest"
        ))
    };
    let mut trial = Trial::new(&gallery("plain")).await;
    for (yaml, cause) in [
        (gallery("plain"), "the image cannot"),
        (
            image("Canonical:ubuntu-24_04-lts:server-gen1:latest"),
            "the image cannot",
        ),
        (
            with("trustedLaunch: true").replace("D2s_v5", "D2ps_v5"),
            "Standard_D2ps_v5 cannot",
        ),
    ] {
        trial.edit(&yaml);
        let refusal = trial.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    Trial::running(&gallery("trusted")).await;

    let imported = blueprint(
        &image("https://images.example.com/disk.vhd"),
        &lock(1),
        &Image::Stock,
    );
    let problems = check(&imported.cluster, &imported.lock);
    assert!(problems[0].cause.contains("cannot have Trusted Launch"));
}

#[tokio::test]
async fn an_encryption_set_covers_every_disk_and_a_volume_keeps_its_key() {
    let encrypted = with(&format!("diskEncryptionSet: {SET}"));
    let mut trial = Trial::running(&encrypted).await;
    let machine = get(&trial, MACHINE).await;
    assert_eq!(
        machine["properties"]["storageProfile"]["osDisk"]["managedDisk"]["diskEncryptionSet"]["id"],
        SET
    );
    let volume = get(&trial, "Compute/disks/prod-main-01_data").await;
    assert_eq!(
        volume["properties"]["encryption"]["diskEncryptionSetId"],
        SET
    );

    for (yaml, cause) in [
        (SMALL.to_owned(), "az disk update"),
        (
            encrypted.replace("/ours", "/absent"),
            "absent does not exist",
        ),
    ] {
        trial.edit(&yaml);
        let refusal = trial.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    trial.edit(&SMALL.replace("    volumes: [{name: data, size: 10GiB}]\n", ""));
    assert_eq!(trial.reach(Goal::APPLY).await, REPLACED);
    trial.reach(EVERYTHING).await;

    trial.blueprint = blueprint(
        &encrypted.replace("westus2", "eastus2"),
        &lock(2),
        &Image::Stock,
    );
    assert!(trial.refusal().await.contains("serves no disk in eastus2"));
}
