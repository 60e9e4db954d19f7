; What runtime.ll needs of the processor, on x86-64.

declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
declare void @llvm.x86.sse2.pause()

; Every exception masked, and denormal operands and results taken as zero.
@without_denormals = internal constant i64 u0x9FC0

define internal i64 @float_mode() {
  %place = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %place)
  %narrow = load i32, ptr %place
  %mode = zext i32 %narrow to i64
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) {
  %place = alloca i64
  store i64 %mode, ptr %place
  call void @llvm.x86.sse.ldmxcsr(ptr %place)
  ret void
}

define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}
