//! The callbacks that V8 makes into native code: memory accounting and rejected promises.

#![expect(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use deno_core::v8;

use super::system;
use crate::frame::Kind;

thread_local! {
    static LIMIT: Cell<usize> = const { Cell::new(0) };
    /// The live heap at the last full collection.
    static HEAP: Cell<usize> = const { Cell::new(0) };
    static BUFFERS: Cell<usize> = const { Cell::new(0) };
    static REJECTED: RefCell<Vec<v8::Global<v8::Promise>>> = RefCell::default();
}

/// An allocator for `ArrayBuffer`s that shares `limit` with the heap. V8 collects and asks again when it is refused.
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

pub fn install(isolate: &mut v8::Isolate) {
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
    isolate.set_oom_error_handler(out_of_memory);
    isolate.add_gc_epilogue_callback(
        collected,
        std::ptr::null_mut(),
        v8::GCType::kGCTypeMarkSweepCompact,
    );
    isolate.set_promise_reject_callback(rejected);
}

/// Ends the cell if what is live is over the limit. V8 admits one very large object without a collection.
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
