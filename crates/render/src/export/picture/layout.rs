//! Geometry. Text is monospaced, so its width is known without measuring a font.

use super::scene::{EntryPoint, Group, Host};

pub(super) const GAP: usize = 10;
pub(super) const PADDING: usize = 12;
pub(super) const LINE: usize = 15;
pub(super) const GAUGE_HEIGHT: usize = 18;
pub(super) const GAUGE_WIDTH: usize = 70;
pub(super) const TEXT_INSET: usize = 12;
const HEADER_HEIGHT: usize = 48;
const HOST_GAP: usize = 6;
const PAGE_WIDTH: usize = 1080;
/// A large cluster grows sideways too, so that the picture does not become a ribbon.
const WIDE_PAGE_WIDTH: usize = 1640;
const HOSTS_ON_A_NARROW_PAGE: usize = 120;

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) width: usize,
    pub(super) height: usize,
}

/// A rectangle, relative to whatever holds it.
#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    pub(super) x: usize,
    pub(super) y: usize,
    pub(super) size: Size,
}

pub(super) struct Positioned<'a> {
    pub(super) group: &'a Group,
    pub(super) frame: Frame,
    pub(super) groups: Vec<Positioned<'a>>,
    pub(super) hosts: Vec<(&'a Host, Frame)>,
}

pub(super) fn page_width(hosts: usize) -> usize {
    if hosts > HOSTS_ON_A_NARROW_PAGE {
        WIDE_PAGE_WIDTH
    } else {
        PAGE_WIDTH
    }
}

/// The width of text at the picture's 12 pixels, with room for the wider monospaced fonts.
pub(super) fn text_width(text: &str) -> usize {
    (text.chars().count() * 73).div_ceil(10)
}

pub(super) fn card_size(title: &str, lines: &[String]) -> Size {
    let widest = lines
        .iter()
        .map(|line| text_width(line))
        .fold(text_width(title), usize::max);
    Size {
        width: widest + 2 * TEXT_INSET,
        height: (lines.len() + 1) * LINE + GAP,
    }
}

/// Entry points stand in one row, so that no arrow crosses a card.
pub(super) fn entry_points(entry_points: &[EntryPoint]) -> (Vec<Frame>, Size) {
    flow(
        entry_points
            .iter()
            .map(|entry_point| card_size(&entry_point.title, &entry_point.lines)),
        usize::MAX,
        GAP,
    )
}

pub(super) fn group(group: &Group, limit: usize) -> Positioned<'_> {
    let inner = limit.saturating_sub(2 * PADDING);
    let top = HEADER_HEIGHT + group.usage.map_or(0, |_| GAUGE_HEIGHT);

    let cards = group
        .hosts
        .iter()
        .map(|host| card_size(&host.name, &host.lines));
    let card_width = cards
        .clone()
        .map(|size| size.width)
        .max()
        .unwrap_or_default();
    let (host_frames, hosts_size) = flow(
        cards.map(|size| Size {
            width: card_width,
            ..size
        }),
        inner,
        HOST_GAP,
    );
    let hosts = group.hosts.iter().zip(
        host_frames
            .into_iter()
            .map(|frame| frame.moved(PADDING, top)),
    );

    let mut groups: Vec<Positioned<'_>> = group
        .groups
        .iter()
        .map(|child| self::group(child, inner))
        .collect();
    let (frames, groups_size) = flow(groups.iter().map(|child| child.frame.size), inner, GAP);
    let between = if group.hosts.is_empty() || groups.is_empty() {
        0
    } else {
        GAP
    };
    for (child, frame) in groups.iter_mut().zip(frames) {
        child.frame = frame.moved(PADDING, top + hosts_size.height + between);
    }

    let size = Size {
        width: header_width(group)
            .max(hosts_size.width)
            .max(groups_size.width)
            + 2 * PADDING,
        height: top + hosts_size.height + between + groups_size.height + PADDING,
    };
    Positioned {
        group,
        frame: Frame { x: 0, y: 0, size },
        groups,
        hosts: hosts.collect(),
    }
}

fn header_width(group: &Group) -> usize {
    let gauge = group
        .usage
        .map_or(0, |usage| GAUGE_WIDTH + GAP + text_width(&usage.caption()));
    text_width(&group.title)
        .max(text_width(&group.ranges))
        .max(gauge)
}

/// Places boxes like words on lines, and makes those of one line equally tall.
fn flow(sizes: impl Iterator<Item = Size>, limit: usize, gap: usize) -> (Vec<Frame>, Size) {
    let mut rows: Vec<Vec<Frame>> = Vec::new();
    let mut x = 0;
    for size in sizes {
        match rows.last_mut() {
            Some(row) if x + size.width <= limit => row.push(Frame { x, y: 0, size }),
            _ => {
                x = 0;
                rows.push(vec![Frame { x, y: 0, size }]);
            }
        }
        x += size.width + gap;
    }
    let mut whole = Size::default();
    let mut y = 0;
    for row in &mut rows {
        let height = row
            .iter()
            .map(|frame| frame.size.height)
            .max()
            .unwrap_or_default();
        for frame in row {
            frame.y = y;
            frame.size.height = height;
            whole.width = whole.width.max(frame.x + frame.size.width);
        }
        whole.height = y + height;
        y += height + gap;
    }
    (rows.concat(), whole)
}

impl Frame {
    pub(super) fn moved(self, right: usize, down: usize) -> Self {
        Self {
            x: self.x + right,
            y: self.y + down,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_wrap_at_the_limit_and_share_their_row_height() {
        let sizes = [(40, 10), (40, 30), (40, 20)].map(|(width, height)| Size { width, height });
        let (frames, whole) = flow(sizes.into_iter(), 100, 5);
        let placed: Vec<_> = frames
            .iter()
            .map(|frame| (frame.x, frame.y, frame.size.height))
            .collect();
        assert_eq!(placed, [(0, 0, 30), (45, 0, 30), (0, 35, 20)]);
        assert_eq!((whole.width, whole.height), (85, 55));
    }
}
