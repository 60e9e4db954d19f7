; AVX-512's two bf16 instructions as Intel's manual defines them, for processors that lack them.

define internal <16 x i16> @rounded(<16 x float> %x) {
  %bits = bitcast <16 x float> %x to <16 x i32>
  %upper = lshr <16 x i32> %bits, splat (i32 16)
  %odd = and <16 x i32> %upper, splat (i32 1)
  %bias = add <16 x i32> %odd, splat (i32 32767)
  %biased = add <16 x i32> %bits, %bias
  %nearest = lshr <16 x i32> %biased, splat (i32 16)
  %quiet = or <16 x i32> %upper, splat (i32 64)
  %is_nan = fcmp uno <16 x float> %x, %x
  %wide = select <16 x i1> %is_nan, <16 x i32> %quiet, <16 x i32> %nearest
  %result = trunc <16 x i32> %wide to <16 x i16>
  ret <16 x i16> %result
}

define internal <32 x i16> @soft.cvtne2ps2bf16.512(<16 x float> %upper, <16 x float> %lower) {
  %first = call <16 x i16> @rounded(<16 x float> %lower)
  %second = call <16 x i16> @rounded(<16 x float> %upper)
  %place = alloca <32 x i16>
  %middle = getelementptr i16, ptr %place, i64 16
  store <16 x i16> %first, ptr %place
  store <16 x i16> %second, ptr %middle
  %both = load <32 x i16>, ptr %place
  ret <32 x i16> %both
}

define internal <16 x float> @soft.dpbf16ps.512(<16 x float> %sums, <32 x i16> %a, <32 x i16> %b) {
  %left = bitcast <32 x i16> %a to <16 x i32>
  %right = bitcast <32 x i16> %b to <16 x i32>
  %left.odd = and <16 x i32> %left, splat (i32 -65536)
  %right.odd = and <16 x i32> %right, splat (i32 -65536)
  %left.even = shl <16 x i32> %left, splat (i32 16)
  %right.even = shl <16 x i32> %right, splat (i32 16)
  %once = call <16 x float> @add(<16 x float> %sums, <16 x i32> %left.odd, <16 x i32> %right.odd)
  %twice = call <16 x float> @add(<16 x float> %once, <16 x i32> %left.even, <16 x i32> %right.even)
  ret <16 x float> %twice
}

; The product is exact.
define internal <16 x float> @add(<16 x float> %sums, <16 x i32> %a, <16 x i32> %b) {
  %left = bitcast <16 x i32> %a to <16 x float>
  %right = bitcast <16 x i32> %b to <16 x float>
  %product = fmul <16 x float> %left, %right
  %result = fadd <16 x float> %sums, %product
  ret <16 x float> %result
}
