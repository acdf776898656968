// Loads Node.js's library at the first call into V8, so that only a zygote or a cell pays for it.
//
// scripts/link-v8 writes `node-functions.s`, with a `forward NAME` line for each function that the v8 crate's glue
// calls. Each becomes a jump through `slots`.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__asm__(
    ".macro forward name\n"
    "  .text; .globl \\name; .hidden \\name; .type \\name, @function\n"
    "  \\name: lea 1f(%rip), %r11; jmp *(%r11)\n"
    "  .data; 1: .quad first_call\n"
    "  .section .rodata; .asciz \"\\name\"\n"
    ".endm\n"

    ".data; .balign 4096; slots:\n"
    ".section .rodata; names:\n"
    ".include \"node-functions.s\"\n"
    ".data; .balign 4096; slots_end:\n"
    ".section .rodata; .byte 0\n"

    // Keeps the call's arguments while the library loads, and then makes the call.
    ".text; first_call:\n"
    ".irp register, r11, rdi, rsi, rdx, rcx, r8, r9; push %\\register; .endr\n"
    "sub $64, %rsp\n"
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movq %xmm\\n, 8 * \\n(%rsp); .endr\n"
    "call load\n"
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movq 8 * \\n(%rsp), %xmm\\n; .endr\n"
    "add $64, %rsp\n"
    ".irp register, r9, r8, rcx, rdx, rsi, rdi, r11; pop %\\register; .endr\n"
    "jmp *(%r11)\n");

#pragma GCC visibility push(hidden)
extern void *slots[], *slots_end[];
extern const char names[];
#pragma GCC visibility pop

__attribute__((used)) static void load(void) {
  void *library = dlopen(LIBRARY, RTLD_NOW);
  void **slot = slots;
  for (const char *name = names; *name; name += strlen(name) + 1) {
    if (!library || !(*slot++ = dlsym(library, name))) {
      fprintf(stderr, "V8 could not be loaded. Install runcell again: %s\n", dlerror());
      _exit(127);
    }
  }
  mprotect(slots, (char *)slots_end - (char *)slots, PROT_READ);
}

// This ICU brings its own data, so the crate's call to install some has nothing to do.
void udata_setCommonData_77(const void *data, int *error) { *error = 0; }
