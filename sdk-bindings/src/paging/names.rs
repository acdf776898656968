//! What the names of parameters and of a reply's fields mean. Each row is one convention.
//!
//! Names are compared in lower case, without punctuation: `page[size]` is `pagesize`.

use heck::ToSnakeCase;

/// What a parameter takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Takes {
    /// A value that only an earlier reply can supply.
    Token,
    /// A token, or with some services the last item's id.
    Cursor,
    /// The id of the item to go on after.
    After,
    /// How many items to pass over.
    Offset,
    /// The number of a page.
    Page,
    /// An offset with some services, and an id or a time with others.
    Start,
    /// The id of the item to go on before.
    Before,
    /// How many items a page holds.
    Size,
}

#[rustfmt::skip]
const PARAMETERS: &[(Takes, &str)] = &[
    (Takes::Token, "pagetoken nextpagetoken"),                             // Google
    (Takes::Token, "nexttoken paginationtoken exclusivestartkey"),         // AWS
    (Takes::Token, "continuationtoken continuation skiptoken"),            // Azure
    (Takes::Token, "continue"),                                            // Kubernetes
    (Takes::Token, "bookmark startkey"),                                   // CouchDB
    (Takes::Token, "scrollid cursormark"),                                 // Elasticsearch, Solr
    (Takes::Token, "startcursor pagecursor nextcursor aftercursor"),       // Notion and others
    (Takes::Token, "next nextpage nextpagekey pagekey paginationkey"),
    (Takes::Token, "pagingtoken pagingstate pagestate pageinfo resumptiontoken iterator"),
    (Takes::Cursor, "cursor"),                                             // Slack, Prisma
    (Takes::Cursor, "marker"),                                             // S3, OpenStack
    (Takes::After, "after"),                                               // Relay, OpenAI, Discord
    (Takes::After, "startingafter startafter"),                            // Stripe
    (Takes::After, "sinceid since"),                                       // Shopify, GitHub
    (Takes::After, "afterid idafter idgt minid fromid startid lastid lastseenid"),
    (Takes::Before, "before endingbefore"),                                // Discord, Stripe
    (Takes::Before, "maxid untilid beforeid idbefore idlt olderthan"),     // Mastodon and others
    (Takes::Offset, "offset pageoffset resultoffset recordoffset startoffset sysparmoffset"),
    (Takes::Offset, "skip skipcount"),                                     // OData, Alfresco
    (Takes::Offset, "startindex startat"),                                 // SCIM, Jira
    (Takes::Offset, "startrow startrecord startposition firstresult firstrow fromindex"),
    (Takes::Start, "start from"),                                          // Solr, Elasticsearch
    (Takes::Start, "first"),                                               // Keycloak
    (Takes::Start, "begin index position recordindex o"),
    (Takes::Page, "page pagenumber pagenum pageno pagenr pageindex currentpage paged pg p"),
    (Takes::Size, "limit pagelimit size pagesize batchsize pagelen pagelength length rows"),
    (Takes::Size, "perpage itemsperpage resultsperpage hitsperpage count num top take"),
    (Takes::Size, "max maxresults maxitems maxrecords maxkeys maxcount maxpagesize"),
];

/// What a field or a header of a reply says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Says {
    /// Where the next page is.
    Next,
    /// A cursor under a name that is also used for the current one.
    Cursor,
    /// Whether more follows.
    More,
    /// Whether this is the last page.
    IsLast,
    /// When true, that more follows. It may be about something else, so false proves nothing.
    Cut,
    /// When false, that more follows. True proves nothing.
    Done,
    /// How many items there are in all.
    Total,
    /// How many items there are, in all or on this page.
    Count,
    /// How many pages there are.
    Pages,
    /// The number or the URL of the last page.
    LastPage,
    /// The id to go on after.
    LastId,
    /// The number of this page.
    Page,
    /// Where this page starts.
    Offset,
    /// Nothing about what follows.
    Nothing,
}

#[rustfmt::skip]
const FIELDS: &[(Says, &str)] = &[
    (Says::Next, "next nextpage nextlink nexturl nexturi nexthref nextpageurl nextpageuri"),
    (Says::Next, "nextpagelink nextpagepath nextresults"),
    (Says::Next, "nextrecordsurl"),                                        // Salesforce
    (Says::Next, "nextpagetoken nexttoken nextforwardtoken nextmarker"),   // Google, AWS
    (Says::Next, "nextcursor nextpagecursor nextcursormark nextkey nextpagekey nextid"),
    (Says::Next, "nextcontinuationtoken nextpaginationtoken nextbatch"),
    (Says::Next, "nextoffset nextstart nextpagestart nextpagenumber nextpageparams"),
    (Says::Next, "continue continuation continuationtoken resumptiontoken"),
    (Says::Next, "endcursor aftercursor afterurl"),                        // Relay, Zendesk
    (Says::Next, "lastevaluatedkey lastcursor"),                           // DynamoDB
    (Says::Cursor, "cursor after marker bookmark scrollid iterator"),
    (Says::Cursor, "pagetoken paginationtoken pagingtoken pagingstate paginationkey"),
    (Says::More, "hasmore hasnext hasnextpage more moreresults moreavailable moredata"),
    (Says::More, "hasmoreresults hasmoreitems hasmorepages hasmoredata morerecords"),
    (Says::More, "moreitemsincollection nextpageexists"),                  // Pipedrive
    (Says::IsLast, "islast islastpage lastpage last endofstream"),         // Jira, Spring, Zendesk
    (Says::Cut, "truncated istruncated exceededtransferlimit"),            // S3, ArcGIS
    (Says::Done, "done finished complete"),                                // Salesforce
    (Says::Total, "total totalcount totalitems totalresults totalsize totalelements"),
    (Says::Total, "totalrecords totalentries totalrows totalhits totalobjects totalvalue"),
    (Says::Total, "totalitemcount totalrecordcount totalresultcount itemstotal recordsfiltered"),
    (Says::Total, "numfound nbhits numbermatched found"),                  // Solr, Algolia, OGC
    (Says::Count, "count itemcount resultcount resultscount recordcount rowcount numresults"),
    (Says::Pages, "totalpages totalpage pagestotal numpages nbpages numberofpages"),
    (Says::LastPage, "pages pagecount lastpage last lastpageurl lasthref maxpage"),
    (Says::LastId, "lastid"),                                              // OpenAI, Anthropic
    (Says::Page, "page currentpage pagenumber pagenum pageno pageindex number"),
    (Says::Offset, "offset skip start startindex startat from"),
    (Says::Nothing, "limit size pagesize perpage itemsperpage resultsperpage maxresults"),
    (Says::Nothing, "self first prev previous before current startcursor firstid href url uri"),
    (Says::Nothing, "synctoken nextsynctoken deltalink resourceversion selflink context"),
    (Says::Nothing, "kind object type status state code ok success etag apiversion version"),
    (Says::Nothing, "id requestid traceid correlationid timestamp time took duration"),
];

/// Words in the name of anything that could be a position.
const POSITION_WORDS: &str = "cursor marker bookmark continue continuation next offset page \
    paging pagination scroll resume checkpoint seek pointer iterator token after more remaining";
/// Words in the name of a bound. That is a filter, unless the service also cuts its replies.
const BOUND_WORDS: &str = "since until from to start end before begin oldest latest older newer \
    last min max index position key range anchor batch chunk skip";
/// Words that keep a name from being the next position, whatever else it has.
const OTHER_WORDS: &str = "prev previous first current sync access auth api csrf xsrf security \
    session client idempotency request size per limit total count home name email";

/// Objects that hold facts about the list, or the parameters that page it.
const PAGING_OBJECTS: &str = "body meta metadata responsemetadata paging pagination pager page \
    pages pageinfo links link cursor cursors next nextpage range summary info resultinfo view \
    options queryoptions params request input variables searchmetadata additionaldata total";

const USUAL_LISTS: &str = "data items results records value values rows entries edges nodes hits \
    content docs documents list elements objects resources result member entry features";
/// Arrays that stand beside a list.
const SIDE_LISTS: &str = "errors warnings links link included includes facets aggregations \
    schemas sort columns unreachable";

/// The fields that tell an item from the others, best first.
pub const ID_FIELDS: [&str; 10] = [
    "id", "_id", "Id", "ID", "uuid", "guid", "uid", "gid", "sid", "key",
];

/// The sizes at which services cut a reply.
const USUAL_PAGE_SIZES: [usize; 32] = [
    5, 10, 12, 15, 16, 20, 24, 25, 30, 32, 40, 50, 60, 64, 75, 80, 100, 120, 128, 150, 200, 250,
    256, 300, 500, 512, 1000, 1024, 2000, 2500, 5000, 10_000,
];

/// A name, with that of the object that holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    owner: String,
    words: Vec<String>,
}

impl Name {
    /// The last key may be a path itself, as `page[size]`, `@odata.count` and `hydra:next` are.
    pub fn of(path: &[impl AsRef<str>]) -> Self {
        let keys = path
            .iter()
            .flat_map(|key| key.as_ref().split(['.', '[', ']', ':']));
        let mut keys = keys.filter(|key| !key.is_empty()).rev();
        Self {
            words: words(keys.next().unwrap_or_default()),
            owner: plain(keys.next().unwrap_or_default()),
        }
    }

    /// A header's name may start with `X-` and a vendor: `X-WP-TotalPages`, `X-Ms-Continuation`.
    pub fn of_header(header: &str) -> Self {
        let mut words = words(header);
        if words.first().is_some_and(|first| first == "x") {
            words.remove(0);
        }
        let whole = Self::bare(words);
        let rest = Self::bare(whole.words.iter().skip(1).cloned().collect());
        let is_known = |name: &Self| name.takes().is_some() || name.says().next().is_some();
        if !is_known(&whole) && is_known(&rest) {
            return rest;
        }
        whole
    }

    fn bare(words: Vec<String>) -> Self {
        Self {
            owner: String::new(),
            words,
        }
    }

    pub fn plain(&self) -> String {
        self.words.concat()
    }

    /// The rows of `table` that have it, with its owner's name in front and then without.
    fn rows<Meaning: Copy>(&self, table: &[(Meaning, &str)]) -> impl Iterator<Item = Meaning> {
        let forms = [self.owner.clone() + &self.plain(), self.plain()];
        forms.into_iter().flat_map(move |form| {
            let rows = table.iter().filter(move |(_, names)| has(names, &form));
            rows.map(|(meaning, _)| *meaning)
        })
    }

    pub fn takes(&self) -> Option<Takes> {
        self.rows(PARAMETERS).next()
    }

    /// Its meanings. The value's type picks among them: `last` is a flag, a number or a URL.
    pub fn says(&self) -> impl Iterator<Item = Says> {
        self.rows(FIELDS)
    }

    /// Whether it starts with `next`, or its owner is the next page: `paging.next.after`.
    pub fn is_about_next(&self) -> bool {
        let owner_is_next = self.owner.starts_with("next") || self.owner == "continue";
        owner_is_next || self.words.first().is_some_and(|first| first == "next")
    }

    /// What a field and its parameter share: `nextPageToken` and `pageToken` are `pagetoken`.
    pub fn stem(&self) -> String {
        let is_prefix = |word: &&String| has("next end last evaluated exclusive start", word);
        let stem: String = self.words.iter().skip_while(is_prefix).cloned().collect();
        if stem.is_empty() { self.plain() } else { stem }
    }

    /// Whether it is the count of the list under `key`, as `messages_count` and `totalJobs` are.
    pub fn counts(&self, key: &str) -> bool {
        let is_counting = |word: &&String| has("count total num", word);
        let subject: String = self
            .words
            .iter()
            .filter(|word| !is_counting(word))
            .cloned()
            .collect();
        let is_of_list = !subject.is_empty()
            && subject.trim_end_matches('s') == plain(key).trim_end_matches('s');
        is_of_list && self.words.iter().any(|word| is_counting(&word))
    }

    pub fn has_word(&self, words: &str) -> bool {
        self.words.iter().any(|word| has(words, word))
    }

    pub fn could_be_position(&self) -> bool {
        self.has_word(POSITION_WORDS) && !self.is_something_else()
    }

    pub fn is_bound(&self) -> bool {
        self.has_word(BOUND_WORDS) && !self.is_something_else()
    }

    pub fn is_something_else(&self) -> bool {
        self.has_word(OTHER_WORDS) || has("prev previous first last self", &self.owner)
    }
}

/// What a parameter of this plain name takes.
pub fn takes(plain_name: &str) -> Option<Takes> {
    Name::bare(vec![plain_name.to_owned()]).takes()
}

pub fn is_paging_object(key: &str) -> bool {
    has(PAGING_OBJECTS, &Name::of(&[key]).plain())
}

pub fn is_usual_list(key: &str) -> bool {
    has(USUAL_LISTS, &Name::of(&[key]).plain())
}

pub fn is_side_list(key: &str) -> bool {
    has(SIDE_LISTS, &plain(key))
}

pub fn is_usual_page_size(count: usize) -> bool {
    USUAL_PAGE_SIZES.contains(&count)
}

pub fn plain(name: &str) -> String {
    words(name).concat()
}

fn words(name: &str) -> Vec<String> {
    let snake = name.to_snake_case();
    snake.split_terminator('_').map(str::to_owned).collect()
}

fn has(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
