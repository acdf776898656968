//! The callbacks that V8 makes into native code: memory accounting and rejected promises.

#![expect(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use deno_core::v8;

use super::system;
use crate::frame::Kind;
use crate::limits;

thread_local! {
    static LIMIT: Cell<usize> = const { Cell::new(0) };
    /// How much further replies may raise the limit, and the bytes of those that have.
    static ROOM_LEFT: Cell<usize> = const { Cell::new(0) };
    static REPLY_BYTES: Cell<usize> = const { Cell::new(0) };
    /// The live heap at the last full collection.
    static HEAP: Cell<usize> = const { Cell::new(0) };
    static BUFFERS: Cell<usize> = const { Cell::new(0) };
    static REJECTED: RefCell<Vec<v8::Global<v8::Promise>>> = RefCell::default();
}

/// An allocator for `ArrayBuffer`s that shares `limit` with the heap. V8 collects and asks again
/// when it is refused.
pub fn buffer_allocator(limit: usize) -> v8::UniqueRef<v8::Allocator> {
    unsafe extern "C" fn allocate(_: &(), bytes: usize) -> *mut c_void {
        if bytes.saturating_add(BUFFERS.get() + HEAP.get()) > LIMIT.get() {
            return std::ptr::null_mut();
        }
        // SAFETY: `calloc` has no preconditions.
        let data = unsafe { libc::calloc(bytes.max(1), 1) };
        if !data.is_null() {
            BUFFERS.set(BUFFERS.get() + bytes);
        }
        data
    }
    unsafe extern "C" fn free(_: &(), data: *mut c_void, bytes: usize) {
        BUFFERS.set(BUFFERS.get().saturating_sub(bytes));
        // SAFETY: V8 hands back, once, a pointer that `allocate` returned.
        unsafe { libc::free(data) };
    }
    unsafe extern "C" fn drop(_: *const ()) {}
    static TABLE: v8::RustAllocatorVtable<()> = v8::RustAllocatorVtable {
        allocate,
        allocate_uninitialized: allocate,
        free,
        drop,
    };

    LIMIT.set(limit);
    // SAFETY: the handle is a static that the functions never read.
    unsafe { v8::new_rust_allocator(&(), &TABLE) }
}

/// V8's own limit follows ours, when replies have raised that.
unsafe extern "C" fn near_limit(_: *mut c_void, current: usize, _: usize) -> usize {
    current.max(LIMIT.get())
}

/// `reply_room` is how far replies may raise the limit.
pub fn install(isolate: &mut v8::Isolate, reply_room: usize) {
    unsafe extern "C" fn out_of_memory(_: *const std::ffi::c_char, _: &v8::OomDetails) {
        system::die(Kind::OutOfMemory)
    }
    unsafe extern "C" fn collected(
        isolate: v8::UnsafeRawIsolatePtr,
        _: v8::GCType,
        _: v8::GCCallbackFlags,
        _: *mut c_void,
    ) {
        // SAFETY: V8 passes the live isolate, on its own thread.
        let mut isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(isolate) };
        HEAP.set(isolate.get_heap_statistics().used_heap_size());
        if HEAP.get() + BUFFERS.get() > LIMIT.get() {
            system::die(Kind::OutOfMemory)
        }
    }
    unsafe extern "C" fn rejected(message: v8::PromiseRejectMessage) {
        if message.get_event() != v8::PromiseRejectEvent::PromiseRejectWithNoHandler {
            return;
        }
        v8::callback_scope!(unsafe scope, &message);
        REJECTED.with_borrow_mut(|promises| {
            if promises.len() == promises.capacity() {
                promises.retain(|promise| !promise.open(scope).has_handler());
                promises.reserve(promises.len());
            }
            promises.push(v8::Global::new(scope, message.get_promise()));
        });
    }
    ROOM_LEFT.set(reply_room);
    follow_limit(isolate);
    isolate.set_oom_error_handler(out_of_memory);
    isolate.add_gc_epilogue_callback(
        collected,
        std::ptr::null_mut(),
        v8::GCType::kGCTypeMarkSweepCompact,
    );
    isolate.set_promise_reject_callback(rejected);
}

fn follow_limit(isolate: &mut v8::Isolate) {
    isolate.add_near_heap_limit_callback(near_limit, std::ptr::null_mut());
}

/// Raises the limit by what a reply takes, so that a snippet's own share is left whole.
pub fn make_room(bytes: usize) {
    if REPLY_BYTES.get() < limits::HELD_REPLY_BYTES {
        let granted = bytes.min(ROOM_LEFT.get());
        ROOM_LEFT.set(ROOM_LEFT.get() - granted);
        LIMIT.set(LIMIT.get() + granted);
    }
}

pub fn count_reply(bytes: usize) {
    REPLY_BYTES.set(REPLY_BYTES.get() + bytes);
}

/// Lets `decode` use all the room that is left for replies, and makes room for what it took.
pub fn with_room<'s, T>(
    scope: &mut v8::PinScope<'s, '_>,
    decode: impl FnOnce(&mut v8::PinScope<'s, '_>) -> T,
) -> T {
    let heap_before = scope.get_heap_statistics().total_allocated_bytes();
    let buffers_before = BUFFERS.get();
    let limit = LIMIT.replace(LIMIT.get() + ROOM_LEFT.get());
    let value = decode(scope);
    LIMIT.set(limit);
    let heap = scope
        .get_heap_statistics()
        .total_allocated_bytes()
        .saturating_sub(heap_before);
    make_room(heap as usize + BUFFERS.get().saturating_sub(buffers_before));
    // Taking the callback away is V8's way to lower its limit again.
    scope.remove_near_heap_limit_callback(near_limit, LIMIT.get());
    follow_limit(scope);
    value
}

/// Ends the cell if what is live is over the limit. V8 admits one very large object without a
/// collection.
pub fn enforce_limit(isolate: &mut v8::Isolate) {
    if isolate.get_heap_statistics().used_heap_size() + BUFFERS.get() > LIMIT.get() {
        isolate.low_memory_notification();
    }
}

/// The first rejected promise that nothing has handled.
pub fn unhandled_rejection<'s>(
    scope: &mut v8::PinScope<'s, '_>,
) -> Option<v8::Local<'s, v8::Promise>> {
    REJECTED
        .take()
        .iter()
        .map(|promise| v8::Local::new(scope, promise))
        .find(|promise| !promise.has_handler())
}

/// Gives a scope to a function that V8 has called with a context alone.
pub fn in_callback<'s, T>(
    context: v8::Local<'s, v8::Context>,
    work: impl FnOnce(&mut v8::PinScope<'s, '_>) -> T,
) -> T {
    v8::callback_scope!(unsafe scope, context);
    work(scope)
}

/// Lets JavaScript hold a value of this type, which must hold none of JavaScript's.
macro_rules! collectable {
    ($name:ident) => {
        // SAFETY: it refers to nothing that the collector manages, so there is nothing to trace.
        #[expect(unsafe_code)]
        unsafe impl deno_core::GarbageCollected for $name {
            fn trace(&self, _: &mut deno_core::v8::cppgc::Visitor) {}

            fn get_name(&self) -> &'static std::ffi::CStr {
                c"native"
            }
        }
    };
}
pub(super) use collectable;
