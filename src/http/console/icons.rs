//! The console's icons.

use maud::{Markup, html};

#[derive(Clone, Copy)]
pub(super) enum Icon {
    Alert,
    Archive,
    Arrow,
    Check,
    Clip,
    Close,
    Copy,
    Device,
    Dots,
    Inbox,
    Key,
    Link,
    Menu,
    Pause,
    Pencil,
    Play,
    Plus,
    Reply,
    Search,
    Send,
    Shield,
    Sliders,
    Stop,
    Terminal,
    Text,
    Trash,
}

pub(super) fn icon(icon: Icon) -> Markup {
    let path = match icon {
        Icon::Alert => "M10 3l7.5 13.5h-15zM10 8.5v3.5M10 14.2v.1",
        Icon::Archive => "M3 4h14v3.5H3zM4.5 7.5V16h11V7.5M8.2 10.5h3.6",
        Icon::Arrow => "M4 10h12M11.5 5.5L16 10l-4.5 4.5",
        Icon::Check => "M4.5 10.5l3.5 3.5 7.5-8",
        Icon::Clip => "M14 7v6.5a4 4 0 01-8 0v-8a2.7 2.7 0 015.4 0V13a1.4 1.4 0 01-2.8 0V7",
        Icon::Close => "M5 5l10 10M15 5L5 15",
        Icon::Copy => "M7.5 7.5h9v9h-9zM12.5 4.5v-1h-9v9h1",
        Icon::Device => "M3 4h14v9.5H3zM7 16.5h6M10 13.5v3",
        Icon::Dots => {
            "M4 10a.6.6 0 101.2 0A.6.6 0 004 10M9.4 10a.6.6 0 101.2 0 .6.6 0 00-1.2 0M14.8 10a.6.6 0 101.2 0 .6.6 0 00-1.2 0"
        }
        Icon::Inbox => "M3 11l2.2-7h9.6L17 11v5H3zM3 11h4l1 2h4l1-2h4",
        Icon::Key => "M3 13.5a3.5 3.5 0 107 0 3.5 3.5 0 00-7 0M9 11l7.5-7.5M14.5 5.5L17 8M12 8l1.8 1.8",
        Icon::Link => "M8 6H6.5a4 4 0 000 8H8M12 6h1.5a4 4 0 010 8H12M7 10h6",
        Icon::Menu => "M3.5 5.5h13M3.5 10h13M3.5 14.5h13",
        Icon::Pause => "M7 4.5v11M13 4.5v11",
        Icon::Pencil => "M4 16l.8-3.6 8.7-8.7 2.8 2.8-8.7 8.7zM11.5 5.7l2.8 2.8",
        Icon::Play => "M6 4l10 6-10 6z",
        Icon::Plus => "M10 4.5v11M4.5 10h11",
        Icon::Reply => "M7.5 4.5l-4 4 4 4M3.5 8.5H12a4.5 4.5 0 014.5 4.5v2",
        Icon::Search => "M3.5 9a5.5 5.5 0 1011 0 5.5 5.5 0 00-11 0M13 13l3.5 3.5",
        Icon::Send => "M10 16V4M5 9l5-5 5 5",
        Icon::Shield => "M10 2.8l6 2.2v5c0 3.5-2.5 6-6 7.3C6.5 16 4 13.5 4 10V5zM7.5 10l1.8 1.8 3.2-3.6",
        Icon::Sliders => "M3.5 6.5h13M3.5 13.5h13M7.5 4v5M12.5 11v5",
        Icon::Stop => "M5.5 5.5h9v9h-9z",
        Icon::Terminal => "M4 5.5L8.5 10 4 14.5M10.5 15H16",
        Icon::Text => "M4 5h12M4 10h12M4 15h7",
        Icon::Trash => "M3.5 5.5h13M8 5.5V3.3h4v2.2M5.2 5.5l.8 11h8l.8-11",
    };
    html! { svg.icon viewBox="0 0 20 20" aria-hidden="true" { path d=(path) {} } }
}
