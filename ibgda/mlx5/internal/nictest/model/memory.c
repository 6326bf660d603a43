/* Registered memory and doorbell registers. */
#include "model.h"

#include <sys/mman.h>
#include <unistd.h>

/* An allocation of the test's GPU. What passes for GPU memory has an address of its own, and host bytes behind it. */
static struct allocation {
	struct allocation *next;
	uint8_t *bytes;
	uint64_t address, size;
	bool on_gpu, prepared;
} *allocations;

void model_allocated(uint64_t address, uint8_t *bytes, uint64_t size, bool on_gpu) {
	LOCKED;
	struct allocation *a = malloc(sizeof *a);
	*a = (struct allocation){allocations, bytes, on_gpu ? address : (uintptr_t)bytes, size, on_gpu};
	allocations = a;
}

static struct allocation *holding(uint64_t address, uint64_t size) {
	for (struct allocation *a = allocations; a; a = a->next)
		if (address >= a->address && size <= a->size && address - a->address <= a->size - size) return a;
	return NULL;
}

bool model_prepare(uint64_t address) {
	LOCKED;
	struct allocation *a = holding(address, 1);
	NEED(a && a->on_gpu, false);
	return a->prepared = true;
}

void model_freed(uint8_t *bytes) {
	LOCKED;
	struct allocation **link = &allocations;
	while ((*link)->bytes != bytes) link = &(*link)->next;
	struct allocation *a = *link;
	for (struct object *o = objects; o; o = o->next)
		if (o->bytes >= bytes && o->bytes < bytes + a->size) complain("memory is freed under an object of kind %d", o->kind);
	*link = a->next;
	free(a);
}

static uint8_t *pin(uint64_t address, uint64_t size) {
	struct allocation *a = holding(address, size);
	NEED(size && a && (!a->on_gpu || a->prepared), NULL);
	FAIL(a->on_gpu && traits.no_peermem, EFAULT, NULL);
	FAIL(step_fails(), EIO, NULL);
	return a->bytes + (address - a->address);
}

/* The test's dma-buf is a file that holds the address and size of what was exported. */
static uint8_t *pin_dmabuf(int fd, uint64_t offset, uint64_t size) {
	uint64_t exported[2];
	NEED(pread(fd, exported, sizeof exported, 0) == sizeof exported, NULL);
	struct allocation *a = holding(exported[0], exported[1]);
	NEED(a && a->on_gpu && size && offset <= exported[1] && size <= exported[1] - offset, NULL);
	FAIL(traits.no_dmabuf, EPROTONOSUPPORT, NULL);
	FAIL(step_fails(), EIO, NULL);
	return a->bytes + (exported[0] - a->address) + offset;
}

static struct ibv_mr *new_region(struct ibv_pd *handle, uint8_t *bytes, uint64_t start, uint64_t size, int access) {
	struct object *pd = by_handle(PD, handle);
	NEED(pd && !(access & IBV_ACCESS_RELAXED_ORDERING) && access & IBV_ACCESS_LOCAL_WRITE, NULL);
	if (!bytes) return NULL;
	struct object *o = make(MR, pd->context);
	o->pd = use(o, pd), o->bytes = bytes, o->start = start, o->size = size, o->access = access;
	o->mr = (struct ibv_mr){.lkey = o->id, .rkey = ~o->id};
	return &o->mr;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *address, size_t size, int access) {
	LOCKED;
	return new_region(pd, pin((uintptr_t)address, size), (uintptr_t)address, size, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t start, int fd, int access) {
	LOCKED;
	NEED((start - offset) % getpagesize() == 0, NULL);
	return new_region(pd, pin_dmabuf(fd, offset, size), start, size, access);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
	LOCKED;
	return destroy(MR, mr);
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context, struct mlx5dv_devx_umem_in *in) {
	LOCKED;
	uintptr_t address = (uintptr_t)in->addr;
	NEED(by_handle(CONTEXT, context) && in->access == IBV_ACCESS_LOCAL_WRITE && !(in->comp_mask & ~MLX5DV_UMEM_MASK_DMABUF), NULL);
	NEED(in->pgsz_bitmap & 4096 && address % 4096 == 0, NULL);
	uint8_t *bytes = in->comp_mask ? pin_dmabuf(in->dmabuf_fd, address, in->size) : pin(address, in->size);
	if (!bytes) return NULL;
	struct object *o = make(UMEM, (void *)context);
	o->bytes = bytes, o->size = in->size, o->page_sizes = in->pgsz_bitmap, o->umem.umem_id = o->id;
	return &o->umem;
}

int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *umem) {
	LOCKED;
	return destroy(UMEM, umem);
}

/* As in rdma-core, a page has four dedicated registers or two combining ones, and all get the same shared one. */
struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t type) {
	LOCKED;
	bool dedicated = type == MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, shared = type == MLX5DV_UAR_ALLOC_TYPE_NC;
	NEED(by_handle(CONTEXT, context) && (dedicated || shared || type == MLX5DV_UAR_ALLOC_TYPE_BF), NULL);
	FAIL((dedicated && traits.no_dedicated_uar) || ((dedicated || shared) && traits.no_uncached_uar), EOPNOTSUPP, NULL);
	FAIL(step_fails(), EIO, NULL);
	int stride = dedicated ? 0x100 : 0x200;
	struct object *page = objects;
	while (page && !(page->kind == UAR_PAGE && page->context == (void *)context && page->start == type && page->registers * stride < 0x400))
		page = page->next;
	if (!page) {
		page = make(UAR_PAGE, (void *)context);
		page->start = type;
		page->bytes = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	}
	struct object *o = make(UAR, (void *)context);
	o->page = use(o, page);
	o->uar = (struct mlx5dv_devx_uar){page->bytes + 0x800 + (shared ? 0 : page->registers++ * stride), page->bytes, page->id};
	return &o->uar;
}

void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *uar) {
	LOCKED;
	struct object *o = by_handle(UAR, uar);
	NEED(o && !o->page->alias, );
	struct object *page = o->page;
	for (struct object *q = objects; q; q = q->next) NEED(q->kind == UAR || q->page != page, );
	destroy(UAR, o);
	if (page->users) return;
	munmap(page->bytes, getpagesize());
	destroy(UAR_PAGE, page);
}

/* Makes the NIC watch alias as it does the page. Null undoes that. */
bool model_map(uint8_t *bytes, uint8_t *alias) {
	LOCKED;
	struct object *page = objects;
	while (page && !(page->kind == UAR_PAGE && page->bytes == bytes)) page = page->next;
	NEED(page && !page->alias != !alias, false);
	answer_doorbells();
	page->alias = alias;
	return true;
}
