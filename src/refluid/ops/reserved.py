"""The operators of the first release. The list never grows.

A user's operator may take one of these names only by asking to. Any later built-in may have the
name of an operator that a user wrote before it, and gives way to that one.
"""

_NAMES = """
    abs accuracy acos adadelta adagrad adam adamax add_position_encoding addmm affine_channel
    affine_grid allclose allreduce apply_mask arg_max arg_min argsort array_to_lod_tensor asin
    assign assign_value atan auc average_accumulates batch_norm bce_loss beam_search
    beam_search_decode bicubic_interp bicubic_interp_v2 bilinear_interp bilinear_interp_v2
    bilinear_tensor_product bitwise_and bitwise_not bitwise_or bitwise_xor bmm bpr_loss branch_steps
    brelu broadcast broadcast_like c_allgather c_allreduce_gradients c_allreduce_max c_allreduce_min
    c_allreduce_prod c_allreduce_sum c_broadcast c_comm_init c_comm_init_all c_gen_nccl_id
    c_reducescatter c_sync_calc_stream c_sync_comm_stream cast ceil celu center_loss channel_spread
    channel_sum chunk_eval clip clip_by_norm concat conv2d conv2d_batch_norm conv2d_transpose
    conv2d_transpose_v2 conv3d conv3d_transpose cos cos_sim cosh count_steps crf_decoding crop
    crop_tensor cross cross_entropy cross_entropy2 ctc_align cumsum cvm data_norm decayed_adagrad
    deformable_conv deformable_conv_v1 depthwise_conv2d depthwise_conv2d_transpose diag diag_embed
    dist dot dpsgd dropout edit_distance einsum elementwise_add elementwise_div elementwise_floordiv
    elementwise_max elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub
    elu entry_or_absent equal equal_reduce erf exp expand expand_as expand_as_v2 expand_grad
    expand_v2 expm1 eye fc fill fill_any_like fill_constant fill_constant_batch_size_like
    fill_zeros_like fill_zeros_like2 filter_by_instag first_entries flatten flatten2
    flatten_contiguous_range flip floor floor_divide frobenius_norm ftrl fused_elemwise_activation
    fused_elemwise_activation_grad fused_embedding_seq_pool gather gather_nd gather_tree gather_v2
    gaussian_random gaussian_random_batch_size_like gelu get_tensor_from_selected_rows greater_equal
    greater_than grid_sampler group_norm gru gru_unit gru_weight_gradient hard_shrink hard_sigmoid
    hard_swish hash hierarchical_sigmoid hinge_loss huber_loss if_alone_in_set if_selected
    im2sequence increment index_sample index_select inplace_abn instance_norm is_empty isfinite
    isfinite_v2 isinf isinf_v2 isnan isnan_v2 join_rows join_steps kldiv_loss kron l1_norm
    label_smooth lamb lars_momentum layer_norm leaky_relu less_equal less_than linear_chain_crf
    linear_interp_v2 linspace load load_combine lod_array_length lod_rank_table lod_reset
    lod_tensor_to_array log log10 log1p log2 log_loss log_softmax logical_and logical_not logical_or
    logical_xor logsigmoid logsumexp lookup_table lookup_table_v2 loop lrn lstm lstm_unit lstmp
    margin_rank_loss masked masked_select match_matrix_tensor matmul matmul_v2 max_pool2d_with_index
    max_pool3d_with_index max_sequence_len maxout mean mean_iou merge_lod_tensor merge_selected_rows
    meshgrid minus mish modified_huber_loss momentum mul mul_grad mul_grad_grad multiplex nce
    nearest_interp nearest_interp_v2 new_array nll_loss norm not_equal one_hot one_hot_like
    one_hot_v2 only_entry or_zeros p_norm pad pad2d pad3d pad_constant_like pad_rows partial_concat
    partial_sum pixel_shuffle pool2d pool3d positive_negative_pair pow precision_recall prelu print
    private_copy projected_gru projected_lstm proximal_adagrad proximal_gd put_along_axis py_func
    randint random_crop randperm range rank_loss read read_from_array reciprocal reduce_all
    reduce_any reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu relu6 remainder
    reorder_lod_tensor_by_rank repeat_interleave reshape reshape2 reshape_like reverse rmsprop rnn
    rnn_memory_helper rnn_memory_helper_grad roll round row_conv row_sums rsqrt sample_logits
    sampling_id save save_combine scale scatter scatter_nd_add seed select_input selu
    sequence_concat sequence_conv sequence_conv_layer sequence_enumerate sequence_erase
    sequence_expand sequence_expand_as sequence_expand_grad sequence_mask sequence_pad sequence_pool
    sequence_reshape sequence_reverse sequence_scatter sequence_slice sequence_softmax
    sequence_topk_avg_pooling sequence_unpad set_mean set_value sgd shape shard_index
    shrink_rnn_memory shuffle_batch shuffle_channel sigmoid sigmoid_cross_entropy_with_logits sign
    silu similarity_focus sin sinh size slice smooth_l1_loss soft_relu softmax
    softmax_with_cross_entropy softplus softplus_v2 softshrink softsign space_to_depth spectral_norm
    split split_lod_tensor split_steps spp sqrt square squared_l2_distance squared_l2_norm squeeze
    squeeze2 squeeze_v2 stack stanh step_numbers strictly_between strided_slice sum sum_along
    sum_like swish take_along_axis tan tanh tanh_shrink tdm_sampler teacher_student_sigmoid_loss
    temporal_shift tensor_array_to_tensor thresholded_relu tile top_k top_k_v2 trace trainable_gru
    trainable_lstm transpose transpose2 tree_conv tril_triu trilinear_interp trilinear_interp_v2
    trunc truncated_gaussian_random unbind unfold uniform_random uniform_random_batch_size_like
    unique unique_with_counts unpad2d unpool unreduce unsqueeze unsqueeze2 unstack var_conv_2d
    viterbi_decode warpctc where where_index with_entries without_entry write_to_array
"""
RESERVED = frozenset(_NAMES.split())
