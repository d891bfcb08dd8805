//! Telling a configuration's shape.

use keelwright_model::releases::talos::Shape;
use serde_json::json;

use super::document::Document;

/// Whether a main document could have been written in a shape.
pub(super) fn fits(shape: Shape, main: &Document) -> bool {
    let has = |pointer| main.at(pointer).is_some();
    let has_switches =
        has("/machine/features/rbac") && has("/machine/features/apidCheckExtKeyUsage");
    let signs = [
        shape.split_documents != has("/machine/network/hostname"),
        shape.feature_switches == has_switches,
        shape.image_command_line == has("/machine/install/grubUseUKICmdline"),
    ];
    let network_fits = match main.at("/machine/network") {
        None => !shape.empty_network,
        Some(network) => shape.empty_network || *network != json!({}),
    };
    // A patch can falsify any one sign.
    network_fits && signs.into_iter().filter(|agrees| *agrees).count() >= 2
}
