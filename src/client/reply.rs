//! A successful reply, and the objects and list pages in it.

use bytes::Bytes;
use http::StatusCode;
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
    pub metadata: PageMetadata,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PageMetadata {
    #[serde(rename = "continue")]
    next: String,
    pub resource_version: String,
}

impl<'a> Page<'a> {
    pub(crate) fn of(reply: &'a Reply) -> Result<Self, Failure> {
        reply.parse()
    }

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
        let page = Page::of(reply)?;
        self.token = if page.metadata.next.is_empty() { None } else { Some(page.metadata.next.clone()) };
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
