package devx

import "structs"

// What rdma-core's mlx5dv.h defines. A test holds each constant against the C expression beside it, and each
// structure against the names in its tags.

const (
	contextDEVX = 1 << 0 // MLX5DV_CONTEXT_FLAGS_DEVX
	umemDMABuf  = 1 << 0 // MLX5DV_UMEM_MASK_DMABUF
	objectAH    = 1 << 5 // MLX5DV_OBJ_AH
	objectPD    = 1 << 6 // MLX5DV_OBJ_PD

	uarCombining = 0       // MLX5DV_UAR_ALLOC_TYPE_BF
	uarShared    = 1       // MLX5DV_UAR_ALLOC_TYPE_NC
	uarDedicated = 1 << 31 // MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED
)

// Pointers that only C follows.
type (
	cDevice  uintptr
	cContext uintptr
	cPD      uintptr
	cAH      uintptr
	cObject  uintptr
)

type contextAttributes struct {
	_     structs.HostLayout `c:"mlx5dv_context_attr"`
	flags uint32             `c:"flags"`
	_     uint64             `c:"comp_mask"`
}

type umemRequest struct {
	_         structs.HostLayout `c:"mlx5dv_devx_umem_in"`
	address   uintptr            `c:"addr"`
	size      uint64             `c:"size"`
	access    uint32             `c:"access"`
	pageSizes uint64             `c:"pgsz_bitmap"`
	mask      uint64             `c:"comp_mask"`
	dmaBuf    int32              `c:"dmabuf_fd"`
}

type umem struct {
	_  structs.HostLayout `c:"mlx5dv_devx_umem"`
	id uint32             `c:"umem_id"`
}

type uar struct {
	_        structs.HostLayout `c:"mlx5dv_devx_uar"`
	register uintptr            `c:"reg_addr"`
	_        uintptr            `c:"base_addr"`
	page     uint32             `c:"page_id"`
	_        [2]uint64
}

type addressVector struct {
	_ structs.HostLayout `c:"mlx5_wqe_av"`
	_ [14]byte
	// udpPort is the LID on InfiniBand. On Ethernet it is zero unless the source GID is of RoCEv2.
	udpPort [2]byte `c:"rlid"`
	_       [4]byte
	mac     [6]byte `c:"rmac"`
	_       [22]byte
}

type addressInfo struct {
	_      structs.HostLayout `c:"mlx5dv_ah"`
	vector *addressVector     `c:"av"`
	_      uint64             `c:"comp_mask"`
}

type domainInfo struct {
	_      structs.HostLayout `c:"mlx5dv_pd"`
	number uint32             `c:"pdn"`
	_      [3]uint64          // comp_mask, and room for what later releases add
}

type objectQuery struct {
	_       structs.HostLayout `c:"mlx5dv_obj"`
	_       [10]uintptr
	ah      cAH          `c:"ah.in"`
	address *addressInfo `c:"ah.out"`
	pd      cPD          `c:"pd.in"`
	domain  *domainInfo  `c:"pd.out"`
}
