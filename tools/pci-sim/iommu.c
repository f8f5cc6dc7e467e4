// SPDX-License-Identifier: GPL-2.0-only
/* An IOMMU for our cards, without which vfio-pci refuses them. They do no DMA, so it only keeps books. */
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/property.h>
#include <linux/slab.h>
#include <linux/version.h>
#include <linux/xarray.h>

#include "pci_sim.h"

/* VFIO asks where each page is mapped in order to unpin it. */
struct sim_domain {
	struct iommu_domain domain;
	struct xarray frames;
};

static struct iommu_device iommu;

static struct xarray *frames_of(struct iommu_domain *domain)
{
	return &container_of(domain, struct sim_domain, domain)->frames;
}

static int attach(struct iommu_domain *domain, struct device *dev)
{
	return 0;
}

static int map_pages(struct iommu_domain *domain, unsigned long iova, phys_addr_t physical, size_t page_size,
		     size_t count, int protection, gfp_t gfp, size_t *mapped)
{
	for (*mapped = 0; *mapped < count * PAGE_SIZE; *mapped += PAGE_SIZE) {
		void *frame = xa_mk_value(PHYS_PFN(physical + *mapped));
		int error = xa_err(xa_store(frames_of(domain), PHYS_PFN(iova + *mapped), frame, gfp));

		if (error)
			return error;
	}
	return 0;
}

static size_t unmap_pages(struct iommu_domain *domain, unsigned long iova, size_t page_size, size_t count,
			  struct iommu_iotlb_gather *gather)
{
	for (size_t page = 0; page < count; page++)
		xa_erase(frames_of(domain), PHYS_PFN(iova) + page);
	return count * PAGE_SIZE;
}

static phys_addr_t iova_to_phys(struct iommu_domain *domain, dma_addr_t iova)
{
	void *frame = xa_load(frames_of(domain), PHYS_PFN(iova));

	return frame ? PFN_PHYS(xa_to_value(frame)) + offset_in_page(iova) : 0;
}

static struct iommu_domain *alloc_domain(struct device *dev)
{
	struct sim_domain *new = kzalloc(sizeof(*new), GFP_KERNEL);

	if (!new)
		return ERR_PTR(-ENOMEM);
	xa_init(&new->frames);
	new->domain.pgsize_bitmap = PAGE_SIZE;
	new->domain.geometry.aperture_end = DMA_BIT_MASK(48);
	new->domain.geometry.force_aperture = true;
	return &new->domain;
}

static void free_domain(struct iommu_domain *domain)
{
	xa_destroy(frames_of(domain));
	kfree(container_of(domain, struct sim_domain, domain));
}

static bool supports(struct device *dev, enum iommu_cap capability)
{
	return capability == IOMMU_CAP_CACHE_COHERENCY;
}

static int default_domain_type(struct device *dev)
{
	return IOMMU_DOMAIN_IDENTITY;
}

static struct iommu_device *probe_device(struct device *dev)
{
	return sim_function_of(dev) ? &iommu : ERR_PTR(-ENODEV);
}

/* A VF is always alone in its group. */
static const char *group_name(struct device *dev)
{
	const struct sim_function *function = sim_function_of(dev);

	return function && !function->pf ? function->card.group : "";
}

static struct iommu_group *device_group(struct device *dev)
{
	const char *name = group_name(dev);
	struct iommu_group *group = NULL;
	struct pci_dev *other = NULL;

	for_each_pci_dev(other)
		if (*name && !group && !strcmp(name, group_name(&other->dev)))
			group = iommu_group_get(&other->dev);
	return group ?: iommu_group_alloc();
}

static struct iommu_domain identity_domain = {
	.type = IOMMU_DOMAIN_IDENTITY,
	.ops = &(const struct iommu_domain_ops){ .attach_dev = attach },
};

static const struct iommu_ops ops = {
	.owner = THIS_MODULE,
	.capable = supports,
	.identity_domain = &identity_domain,
	.def_domain_type = default_domain_type,
	.domain_alloc_paging = alloc_domain,
	.probe_device = probe_device,
	.device_group = device_group,
	.default_domain_ops = &(const struct iommu_domain_ops){
		.attach_dev = attach,
		.map_pages = map_pages,
		.unmap_pages = unmap_pages,
		.iova_to_phys = iova_to_phys,
		.free = free_domain,
	},
};

/* A device that names no IOMMU by its firmware node goes to the machine's own. */
int sim_iommu_adopt(struct device *dev)
{
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 11, 0)
	return iommu_fwspec_init(dev, iommu.fwnode, &ops);
#else
	return iommu_fwspec_init(dev, iommu.fwnode);
#endif
}

int sim_iommu_init(struct device *root)
{
	struct fwnode_handle *node = fwnode_create_software_node(NULL, NULL);
	int error;

	if (IS_ERR(node))
		return PTR_ERR(node);
	iommu.fwnode = node;
	error = iommu_device_sysfs_add(&iommu, root, NULL, KBUILD_MODNAME);
	if (error)
		goto remove_node;
	error = iommu_device_register(&iommu, &ops, NULL);
	if (!error)
		return 0;
	iommu_device_sysfs_remove(&iommu);
remove_node:
	fwnode_remove_software_node(node);
	return error;
}

void sim_iommu_exit(void)
{
	iommu_device_unregister(&iommu);
	iommu_device_sysfs_remove(&iommu);
	fwnode_remove_software_node(iommu.fwnode);
}
