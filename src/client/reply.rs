//! A successful reply, and the objects and list pages in it.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzDecoder;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::failure::Failure;
use super::request::{Request, Selection};
use super::resource::Resource;
use crate::ssa::Live;

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub body: Bytes,
}

impl Reply {
    pub(crate) fn created(&self) -> bool {
        self.status == StatusCode::CREATED
    }

    pub(crate) fn object(&self) -> Result<Value, Failure> {
        object(&self.body)
    }

    pub(crate) fn live(&self) -> Result<Live, Failure> {
        live(self.object()?)
    }

    /// A deletion is answered with a Status, or with the object while finalizers hold it.
    pub(crate) fn confirms_deletion(&self) -> Result<(), Failure> {
        let reply: Value = self.parse()?;
        if reply["status"] == "Success" { Ok(()) } else { self.object().map(drop) }
    }

    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|_| Failure::invalid_response())
    }
}

/// Requires a named object, so that a 2xx page from a proxy does not pass for success.
fn object(json: &[u8]) -> Result<Value, Failure> {
    let object = serde_json::from_slice::<Value>(json).ok();
    object.filter(|object| object["metadata"]["name"].is_string()).ok_or_else(Failure::invalid_response)
}

pub(crate) fn live(object: Value) -> Result<Live, Failure> {
    Live::parse(object).ok_or_else(Failure::invalid_response)
}

/// One page of a list, with its items unparsed.
#[derive(Deserialize)]
pub(crate) struct Page<'a> {
    pub metadata: ListMeta,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

impl<'a> Page<'a> {
    pub(crate) fn items(&self) -> &[&'a RawValue] {
        self.items.as_deref().unwrap_or_default()
    }
}

/// Follows the `continue` tokens of one list. The caller chooses each page's size and sends the request, and may ask
/// for a page again if it has not read the reply.
pub(crate) struct Pager<'a> {
    resource: &'a Resource,
    selection: &'a Selection,
    /// Empty before the first page, and None after the last.
    token: Option<String>,
}

impl<'a> Pager<'a> {
    pub(crate) fn new(resource: &'a Resource, selection: &'a Selection) -> Self {
        Self { resource, selection, token: Some(String::new()) }
    }

    /// The request for the next page, or None when the last has been read.
    pub(crate) fn request(&self, limit: usize) -> Option<Request> {
        let request = Request::collection(self.resource, self.selection).with("limit", &limit.to_string());
        Some(request.with("continue", self.token.as_ref()?))
    }

    pub(crate) fn read<'r>(&mut self, reply: &'r Reply) -> Result<Page<'r>, Failure> {
        let page: Page<'r> = reply.parse()?;
        self.token = page.metadata.continue_.clone().filter(|token| !token.is_empty());
        Ok(page)
    }
}

impl Resource {
    /// Parses an item of a list, which for built-in kinds lacks its type.
    pub(crate) fn item(&self, json: &[u8]) -> Result<Value, Failure> {
        let mut item = object(json)?;
        item["apiVersion"] = self.api_version().into();
        item["kind"] = self.kind.kind.as_str().into();
        Ok(item)
    }
}

/// Gzip expands at most a thousandfold, so pieces of this size overshoot a limit by about a megabyte.
const PIECE: usize = 1 << 10;

/// Collects a reply's body, which may be compressed.
pub(super) enum Collector {
    Plain(Vec<u8>),
    Gzip(Box<GzDecoder<Vec<u8>>>),
}

impl Collector {
    pub(super) fn new(encoding: Option<&http::HeaderValue>) -> Self {
        if encoding.is_some_and(|name| name == "gzip") {
            Self::Gzip(Box::new(GzDecoder::new(Vec::new())))
        } else {
            Self::Plain(Vec::new())
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Plain(body) => body.len(),
            Self::Gzip(decoder) => decoder.get_ref().len(),
        }
    }

    /// Adds `data`, but stops once the body is longer than `limit`.
    pub(super) fn push(&mut self, data: &[u8], limit: usize) -> io::Result<()> {
        match self {
            Self::Plain(body) => body.extend_from_slice(data),
            Self::Gzip(decoder) => {
                for piece in data.chunks(PIECE) {
                    if decoder.get_ref().len() <= limit {
                        decoder.write_all(piece)?;
                    }
                }
                decoder.flush()?;
            }
        }
        Ok(())
    }

    /// The whole body. A compressed one must have its checksum.
    pub(super) fn finish(self) -> io::Result<Bytes> {
        match self {
            Self::Plain(body) => Ok(body.into()),
            Self::Gzip(decoder) => decoder.finish().map(Bytes::from),
        }
    }

    /// The part of the body that has come.
    pub(super) fn cut(self) -> Bytes {
        match self {
            Self::Plain(body) => body.into(),
            Self::Gzip(mut decoder) => std::mem::take(decoder.get_mut()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn collect(length: usize, dropped: usize, limit: usize) -> Collector {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&vec![b'a'; length]).unwrap();
        let packed = encoder.finish().unwrap();
        let mut collector = Collector::new(Some(&"gzip".parse().unwrap()));
        collector.push(&packed[..packed.len() - dropped], limit).unwrap();
        collector
    }

    #[test]
    fn a_compressed_body_is_whole_or_refused_and_never_outgrows_its_limit() {
        assert_eq!(collect(100_000, 0, usize::MAX).finish().unwrap(), vec![b'a'; 100_000]);
        assert!(collect(100_000, 4, usize::MAX).finish().is_err());
        assert!((1000..2 << 20).contains(&collect(8 << 20, 0, 1000).len()));
    }
}
