/* Devices, protection domains and address handles. */
#include "model.h"

static struct ibv_device devices[DEVICES] = {{.name = "mlx5_0"}, {.name = "mlx5_1"}, {.name = "mlx5_2"}, {.name = "mlx5_3"}};

/* On InfiniBand, the last device is in another subnet. */
void gid_of(int device, uint8_t gid[16]) {
	uint8_t roce[16] = {[10] = 0xff, 0xff, 192, 0, 2, 1 + device};
	uint8_t infiniband[16] = {0xfe, 0x80, [7] = device == DEVICES - 1, [15] = 1 + device};
	memcpy(gid, traits.infiniband ? infiniband : roce, 16);
}

void mac_of(int device, uint8_t mac[6]) { memcpy(mac, (uint8_t[]){2, 0x11, 0x22, 0x33, 0x44, device}, 6); }

int device_with_gid(const uint8_t gid[16]) {
	for (int device = 0; device < DEVICES; device++) {
		uint8_t own[16];
		gid_of(device, own);
		if (!memcmp(own, gid, 16)) return device;
	}
	return -1;
}

void model_port(int device, uint8_t gid[16], int *lid, int *port, int *gid_index) {
	gid_of(device, gid);
	*lid = traits.infiniband ? LID_OF(device) : 0, *port = PORT, *gid_index = GID_INDEX;
}

struct ibv_device **ibv_get_device_list(int *count) {
	LOCKED;
	FAIL(step_fails(), EIO, NULL);
	struct object *o = make(LIST, NULL);
	for (*count = 0; *count < DEVICES; ++*count) o->list[*count] = &devices[*count];
	return o->list;
}

void ibv_free_device_list(struct ibv_device **list) {
	LOCKED;
	destroy(LIST, list);
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr) {
	LOCKED;
	NEED(device >= devices && device < devices + DEVICES, NULL);
	NEED(attr->flags == MLX5DV_CONTEXT_FLAGS_DEVX && !attr->comp_mask, NULL);
	FAIL(traits.no_devx, EOPNOTSUPP, NULL);
	FAIL(step_fails(), EIO, NULL);
	struct object *o = make(CONTEXT, NULL);
	o->device = device - devices;
	return (void *)o;
}

int ibv_close_device(struct ibv_context *context) {
	LOCKED;
	return destroy(CONTEXT, context) ? -1 : 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
	LOCKED;
	NEED(by_handle(CONTEXT, context), NULL);
	FAIL(step_fails(), EIO, NULL);
	return (void *)make(PD, (void *)context);
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
	LOCKED;
	return destroy(PD, pd);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *handle, struct ibv_ah_attr *attr) {
	LOCKED;
	struct object *pd = by_handle(PD, handle);
	NEED(pd && attr->port_num == PORT, NULL);
	NEED(attr->is_global ? attr->grh.sgid_index == GID_INDEX && attr->grh.hop_limit > 1 : traits.infiniband, NULL);
	FAIL(traits.needs_grh && !attr->is_global, EINVAL, NULL);
	int remote = device_with_gid(attr->grh.dgid.raw);
	FAIL(!traits.infiniband && remote < 0, EHOSTUNREACH, NULL);
	FAIL(step_fails(), EIO, NULL);
	struct object *o = make(AH, pd->context);
	use(o, pd);
	o->av.rlid = htobe16(traits.infiniband ? attr->dlid : traits.roce_v1 ? 0 : 0xc123);
	if (!traits.infiniband) mac_of(remote, o->av.rmac);
	return (void *)o;
}

int ibv_destroy_ah(struct ibv_ah *ah) {
	LOCKED;
	return destroy(AH, ah);
}

int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t kinds) {
	LOCKED;
	struct object *o = kinds == MLX5DV_OBJ_PD ? by_handle(PD, obj->pd.in) : kinds == MLX5DV_OBJ_AH ? by_handle(AH, obj->ah.in) : NULL;
	NEED(o, EINVAL);
	FAIL(step_fails(), EIO, EIO);
	if (o->kind == PD)
		*obj->pd.out = (struct mlx5dv_pd){.pdn = o->id};
	else
		*obj->ah.out = (struct mlx5dv_ah){.av = &o->av};
	return 0;
}

int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn) {
	LOCKED;
	NEED(by_handle(CONTEXT, context) && vector == 0, EINVAL);
	FAIL(step_fails(), EIO, EIO);
	*eqn = EVENT_QUEUE;
	return 0;
}
