use insta::assert_snapshot;
use quick_xml::Reader;
use quick_xml::events::Event;

use crate::site::{HETZNER, PROXMOX, Site};

#[test]
fn terraform_ansible_and_dns() {
    assert_snapshot!(
        "terraform",
        Site::new(&[PROXMOX]).text("addresses.auto.tfvars.json")
    );
    assert_snapshot!(
        "ansible",
        Site::new(&[HETZNER]).built().text("inventory.yaml")
    );
    assert_snapshot!("zone", Site::new(&[PROXMOX]).text("dns.zone"));
}

/// Each element's name and class, with its `x`, `y`, `width` and `height`.
fn rectangles(svg: &str) -> Vec<(String, [u32; 4])> {
    let mut reader = Reader::from_str(svg);
    let mut found = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Eof => return found,
            Event::Empty(element) if element.try_get_attribute("rx").unwrap().is_some() => {
                let value = |name: &str| {
                    element
                        .try_get_attribute(name)
                        .unwrap()
                        .unwrap()
                        .value
                        .to_string()
                };
                found.push((
                    value("class"),
                    ["x", "y", "width", "height"].map(|name| value(name).parse().unwrap()),
                ));
            }
            _ => {}
        }
    }
}

#[test]
fn the_picture_of_500_nodes_names_each_on_a_card_of_its_own() {
    let site = Site::new(&[
        PROXMOX,
        "network: {cidr: 10.8.0.0/20, gateway: 10.8.0.1}\napi: {vip: auto}",
        "pools: [{name: control, role: controlPlane, count: 3}, {name: worker, count: 497}]",
    ]);
    let svg = site.text("topology.svg");
    assert!(
        site.cluster
            .nodes()
            .iter()
            .all(|node| svg.contains(&format!(">{}<", node.name)))
    );

    let all = rectangles(&svg);
    let [_, _, page_width, page_height] = all[0].1;
    assert!(
        page_height < 2 * page_width,
        "{page_width} by {page_height}"
    );
    let cards: Vec<[u32; 4]> = all
        .iter()
        .filter(|(class, _)| class == "worker")
        .map(|(_, frame)| *frame)
        .collect();
    assert!(cards.len() >= 497);
    for (position, [x, y, width, height]) in cards.iter().enumerate() {
        assert!(x + width <= page_width && y + height <= page_height);
        let overlaps = |[left, top, w, h]: &[u32; 4]| {
            *x < left + w && *left < x + width && *y < top + h && *top < y + height
        };
        assert!(!cards[..position].iter().any(overlaps));
    }
}
