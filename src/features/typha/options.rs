//! Whether to run Typha, and from which image.

use crate::calico::stage::Stage;
use crate::config::{self, ImageOptions, Problem, Reader, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `None` leaves it to the size of the cluster.
    pub is_forced: Option<bool>,
    pub image: Option<String>,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let choice = |text: &str| match text::fold(text).as_str() {
            "" | "auto" => Ok(None),
            _ => text::boolean(text)
                .map(Some)
                .map_err(|_| text::quote(text) + " is not a choice; use auto, on or off"),
        };
        Ok(Self {
            is_forced: reader.read("typha", choice)?,
            image: reader.read("calico-typha-image", config::image)?,
        })
    }

    pub fn image_at(&self, stage: &Stage, images: &ImageOptions) -> String {
        self.image.clone().unwrap_or_else(|| images.typha(stage))
    }
}
