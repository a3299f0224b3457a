"""CatBoost, with its defaults."""

import catboost


def model_for(X, has_classes=False, **settings):
    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    return kind(cat_features=list(X.select_dtypes(exclude="number")), verbose=0, allow_writing_files=False, **settings)


def shap_values(model, X):
    return model.get_feature_importance(catboost.Pool(X, cat_features=model.get_cat_feature_indices()), "ShapValues")
