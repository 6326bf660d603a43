package ptxgen_test

import (
	"fmt"
	"log"

	"github.com/warpbell/warpbell/ptxgen"
)

// This kernel computes y = a*x + y over n floats, with any number of blocks.
func Example() {
	kernel, err := ptxgen.Build("saxpy", 256, func(b *ptxgen.Builder) {
		n, a := b.Param("n").U32(), ptxgen.F32FromBits(b.Param("a").U32())
		x, y := b.ParamPtr("x"), b.ParamPtr("y")
		first := b.Block().MulN(b.Threads()).Add(b.Thread())
		b.For(first, n, b.Blocks().MulN(b.Threads()), func(i ptxgen.U32) {
			out := y.Index(i, 4)
			out.Store(a.FMA(x.Index(i, 4).LoadF32(), out.LoadF32()))
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(kernel.PTX())
	// Output:
	// .version 8.2
	// .target sm_90
	// .address_size 64
	//
	// .extern .shared .align 128 .b8 $shared[]; // launch with 0 bytes
	//
	// .visible .entry saxpy(
	//   .param .u64 arg_n,
	//   .param .u64 arg_a,
	//   .param .u64 arg_x,
	//   .param .u64 arg_y)
	// .reqntid 256
	// .minnctapersm 1
	// {
	//   .reg .pred %p<1>;
	//   .reg .b32 %r<14>;
	//   .reg .b64 %rd<8>;
	//
	//   ld.param.u64 %rd0, [arg_n];
	//   ld.param.u64 %rd1, [arg_a];
	//   ld.param.u64 %rd2, [arg_x];
	//   ld.param.u64 %rd3, [arg_y];
	//   mov.u32 %r2, %ctaid.x;
	//   mov.u32 %r4, %tid.x;
	//   mov.u32 %r6, %nctaid.x;
	//   cvt.u32.u64 %r0, %rd0;
	//   cvt.u32.u64 %r1, %rd1;
	//   mul.lo.u32 %r3, %r2, 256;
	//   add.u32 %r5, %r3, %r4;
	//   mul.lo.u32 %r7, %r6, 256;
	//   mov.u32 %r8, %r5;
	//   $loop1:
	//     .pragma "nounroll";
	//     mov.u32 %r9, %r8;
	//     setp.ge.u32 %p0, %r9, %r0;
	//     @%p0 bra $loop1_end;
	//     mul.wide.u32 %rd4, %r9, 4;
	//     add.u64 %rd5, %rd3, %rd4;
	//     mul.wide.u32 %rd6, %r9, 4;
	//     add.u64 %rd7, %rd2, %rd6;
	//     ld.global.f32 %r10, [%rd7];
	//     ld.global.f32 %r11, [%rd5];
	//     fma.rn.f32 %r12, %r1, %r10, %r11;
	//     st.global.f32 [%rd5], %r12;
	//     add.u32 %r13, %r9, %r7;
	//     mov.u32 %r8, %r13;
	//     bra $loop1;
	//   $loop1_end:
	//   ret;
	// }
}
