//! Draws a scene. All text goes through the XML writer, which escapes it.

use std::collections::BTreeSet;
use std::io;

use quick_xml::Writer;
use quick_xml::events::BytesText;

use super::layout::{self, Frame, GAP, GAUGE_WIDTH, LINE, PADDING, Positioned, Size, TEXT_INSET};
use super::scene::{Group, Kind, Level, Scene, Usage};

const STYLE: &str = include_str!("style.css");
const MARGIN: usize = 20;
const DOORS_TOP: usize = 76;
const ARROW_LENGTH: usize = 28;
const LEGEND_HEIGHT: usize = 30;
const SWATCH: Size = Size {
    width: 14,
    height: 14,
};

type Svg = Writer<Vec<u8>>;

pub(super) fn draw(scene: &Scene) -> io::Result<Vec<u8>> {
    let hosts: Vec<_> = scene.networks.iter().flat_map(Group::all_hosts).collect();
    let kinds: BTreeSet<Kind> = hosts.iter().map(|host| host.kind).collect();
    let limit = layout::page_width(hosts.len());
    let (door_frames, entry_points) = layout::entry_points(&scene.entry_points);
    let mut networks: Vec<_> = scene
        .networks
        .iter()
        .map(|network| layout::group(network, limit))
        .collect();

    let legend_width = kinds.iter().copied().map(legend_entry_width).sum();
    let others = [
        entry_points.width + 2 * PADDING,
        legend_width,
        layout::text_width(&scene.subtitle),
    ];
    let width = networks
        .iter()
        .map(|network| network.frame.size.width)
        .chain(others)
        .max()
        .unwrap_or(limit);
    let mut bottom = DOORS_TOP + entry_points.height + ARROW_LENGTH;
    for network in &mut networks {
        network.frame = Frame {
            x: MARGIN,
            y: bottom,
            size: Size {
                width,
                ..network.frame.size
            },
        };
        bottom += network.frame.size.height + GAP;
    }
    let page = Size {
        width: width + 2 * MARGIN,
        height: bottom + LEGEND_HEIGHT,
    };

    let mut svg = Writer::new_with_indent(Vec::new(), ' ', 1);
    svg.create_element("svg")
        .with_attributes([
            ("xmlns", "http://www.w3.org/2000/svg"),
            ("viewBox", &format!("0 0 {} {}", page.width, page.height)),
            ("width", &page.width.to_string()),
            ("height", &page.height.to_string()),
            ("role", "img"),
        ])
        .write_inner_content(|svg| {
            heading(svg, scene, page)?;
            for (entry_point, frame) in scene.entry_points.iter().zip(&door_frames) {
                let frame = frame.moved(MARGIN + PADDING, DOORS_TOP);
                card(
                    svg,
                    entry_point.kind,
                    &entry_point.title,
                    &entry_point.lines,
                    frame,
                )?;
                arrow(svg, frame)?;
            }
            networks
                .iter()
                .try_for_each(|network| group(svg, network, network.frame))?;
            legend(svg, &kinds, bottom)
        })?;
    let mut bytes = svg.into_inner();
    bytes.push(b'\n');
    Ok(bytes)
}

fn heading(svg: &mut Svg, scene: &Scene, page: Size) -> io::Result<()> {
    let title = format!("{}: {}", scene.title, scene.subtitle);
    svg.create_element("title")
        .write_text_content(BytesText::new(&title))?;
    svg.create_element("style")
        .write_text_content(BytesText::from_escaped(STYLE))?;
    rectangle(
        svg,
        "page",
        Frame {
            x: 0,
            y: 0,
            size: page,
        },
        0,
    )?;
    text(svg, "heading", MARGIN, 36, &scene.title)?;
    text(svg, "muted", MARGIN, 57, &scene.subtitle)
}

fn group(svg: &mut Svg, laid: &Positioned<'_>, frame: Frame) -> io::Result<()> {
    let class = match laid.group.level {
        Level::Network => "network",
        Level::Region => "region",
        Level::Subnet => "subnet",
    };
    let (left, first_line) = (frame.x + PADDING, frame.y + 21);
    rectangle(svg, class, frame, 8)?;
    text(svg, "name", left, first_line, &laid.group.title)?;
    text(
        svg,
        "muted",
        left,
        first_line + LINE + 1,
        &laid.group.ranges,
    )?;
    if let Some(usage) = laid.group.usage {
        gauge(svg, usage, left, first_line + 2 * LINE + 3)?;
    }
    for (host, inside) in &laid.hosts {
        card(
            svg,
            host.kind,
            &host.name,
            &host.lines,
            inside.moved(frame.x, frame.y),
        )?;
    }
    laid.groups
        .iter()
        .try_for_each(|child| group(svg, child, child.frame.moved(frame.x, frame.y)))
}

fn gauge(svg: &mut Svg, usage: Usage, x: usize, baseline: usize) -> io::Result<()> {
    let filled = usage
        .used
        .saturating_mul(GAUGE_WIDTH as u64)
        .div_ceil(usage.size.max(1));
    let filled = usize::try_from(filled)
        .unwrap_or(GAUGE_WIDTH)
        .min(GAUGE_WIDTH);
    let bar = |width| Frame {
        x,
        y: baseline - 7,
        size: Size { width, height: 6 },
    };
    rectangle(svg, "track", bar(GAUGE_WIDTH), 0)?;
    rectangle(svg, "gauge", bar(filled), 0)?;
    text(
        svg,
        "muted",
        x + GAUGE_WIDTH + GAP,
        baseline,
        &usage.caption(),
    )
}

fn card(svg: &mut Svg, kind: Kind, title: &str, lines: &[String], frame: Frame) -> io::Result<()> {
    let (left, baseline) = (frame.x + TEXT_INSET, frame.y + LINE + 1);
    shape(svg, kind, frame)?;
    text(svg, "name", left, baseline, title)?;
    lines
        .iter()
        .zip(1..)
        .try_for_each(|(line, row)| text(svg, "muted", left, baseline + row * LINE, line))
}

/// Corners differ as well as colours, for readers who cannot tell the colours apart.
fn shape(svg: &mut Svg, kind: Kind, frame: Frame) -> io::Result<()> {
    let (class, radius) = match kind {
        Kind::ControlPlane => ("control-plane", 0),
        Kind::Worker => ("worker", 5),
        Kind::Balancer => ("balancer", 14),
        Kind::Bastion => ("bastion", 5),
    };
    rectangle(svg, class, frame, radius)
}

fn arrow(svg: &mut Svg, from: Frame) -> io::Result<()> {
    let (x, y) = (from.x + from.size.width / 2 - 1, from.y + from.size.height);
    let shaft = ARROW_LENGTH - 8;
    let outline = format!("M{x} {y}h2v{shaft}h4l-5 8l-5-8h4z");
    svg.create_element("path")
        .with_attributes([("class", "arrow"), ("d", &outline)])
        .write_empty()?;
    Ok(())
}

fn legend_entry_width(kind: Kind) -> usize {
    SWATCH.width + layout::text_width(kind.legend()) + 3 * GAP
}

fn legend(svg: &mut Svg, kinds: &BTreeSet<Kind>, y: usize) -> io::Result<()> {
    let mut x = MARGIN;
    for &kind in kinds {
        shape(svg, kind, Frame { x, y, size: SWATCH })?;
        text(svg, "muted", x + SWATCH.width + 6, y + 11, kind.legend())?;
        x += legend_entry_width(kind);
    }
    Ok(())
}

fn rectangle(svg: &mut Svg, class: &str, frame: Frame, radius: usize) -> io::Result<()> {
    let Frame {
        x,
        y,
        size: Size { width, height },
    } = frame;
    let numbers = [
        ("x", x),
        ("y", y),
        ("width", width),
        ("height", height),
        ("rx", radius),
    ]
    .map(|(name, number)| (name, number.to_string()));
    svg.create_element("rect")
        .with_attribute(("class", class))
        .with_attributes(
            numbers
                .iter()
                .map(|(name, number)| (*name, number.as_str())),
        )
        .write_empty()?;
    Ok(())
}

fn text(svg: &mut Svg, class: &str, x: usize, y: usize, content: &str) -> io::Result<()> {
    svg.create_element("text")
        .with_attributes([
            ("class", class),
            ("x", &x.to_string()),
            ("y", &y.to_string()),
        ])
        .write_text_content(BytesText::new(content))?;
    Ok(())
}
