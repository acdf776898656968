//! The files of the console's page. Its source is in `ui/`.

#![forbid(unsafe_code)]

pub struct File {
    pub content_type: &'static str,
    pub text: &'static str,
}

pub static PAGE: File = File {
    content_type: "text/html; charset=utf-8",
    text: include_str!("../ui/index.html"),
};

/// By the paths at which the page asks for them.
pub static ASSETS: [(&str, File); 3] = [
    (
        "/console/main.js",
        File {
            content_type: "text/javascript; charset=utf-8",
            text: include_str!(concat!(env!("OUT_DIR"), "/main.js")),
        },
    ),
    (
        "/console/main.css",
        File {
            content_type: "text/css; charset=utf-8",
            text: include_str!(concat!(env!("OUT_DIR"), "/main.css")),
        },
    ),
    (
        "/console/icon.svg",
        File {
            content_type: "image/svg+xml",
            text: include_str!("../ui/icon.svg"),
        },
    ),
];
