; What runtime.ll needs of the processor, on AArch64.

declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
declare void @llvm.aarch64.isb(i32)

; The bit FZ, which flushes denormal numbers to zero.
@without_denormals = internal constant i64 u0x1000000

define internal i64 @float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}

; `yield` takes no time on most cores, and this barrier about as long as x86's `pause`.
define internal void @relax() {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
